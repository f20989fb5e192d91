/* Memory that the program shares already, through a memfd or a file of tmpfs or hugetlbfs. */
#pragma once

#include "memory/extents.h"

/* Makes an extent of the part of a shared mapping that lies in `range`. Under the extents' lock. */
enum vb_map_status vb_shared_file_export(const struct vb_vma *vma, struct vb_range range);
