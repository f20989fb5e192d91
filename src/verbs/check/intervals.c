#include "verbs/check/intervals.h"

#include "util/random.h"

static bool comes_after(const struct vb_interval *a, const struct vb_interval *b)
{
	return a->start != b->start ? a->start > b->start : (uintptr_t)a > (uintptr_t)b;
}

static struct vb_interval *refresh(struct vb_interval *node)
{
	node->furthest = node->end;
	for (int side = 0; side < 2; side++)
		if (node->child[side])
			node->furthest = VB_MAX(node->furthest, node->child[side]->furthest);
	return node;
}

static struct vb_interval *insert(struct vb_interval *node, struct vb_interval *interval)
{
	struct vb_interval *child;
	int side;

	if (!node)
		return refresh(interval);
	side = comes_after(interval, node);
	child = node->child[side] = insert(node->child[side], interval);
	if (child->priority <= node->priority)
		return refresh(node);
	node->child[side] = child->child[!side];
	child->child[!side] = refresh(node);
	return refresh(child);
}

void vb_intervals_add(struct vb_intervals *set, struct vb_interval *interval)
{
	interval->child[0] = interval->child[1] = NULL;
	interval->priority = vb_mix64((uintptr_t)interval);
	set->root = insert(set->root, interval);
}

static struct vb_interval *join(struct vb_interval *left, struct vb_interval *right)
{
	if (!left || !right)
		return left ? left : right;
	if (left->priority > right->priority) {
		left->child[1] = join(left->child[1], right);
		return refresh(left);
	}
	right->child[0] = join(left, right->child[0]);
	return refresh(right);
}

static struct vb_interval *without(struct vb_interval *node, const struct vb_interval *interval)
{
	int side;

	if (node == interval)
		return join(node->child[0], node->child[1]);
	side = comes_after(interval, node);
	node->child[side] = without(node->child[side], interval);
	return refresh(node);
}

void vb_intervals_remove(struct vb_intervals *set, struct vb_interval *interval)
{
	set->root = without(set->root, interval);
}

static struct vb_interval *search(struct vb_interval *node, uint64_t start, uint64_t end,
				  const struct vb_interval *after)
{
	for (; node && node->furthest > start; node = node->child[1]) {
		struct vb_interval *found;

		if (after && !comes_after(node, after))
			continue;
		found = search(node->child[0], start, end, after);
		if (found || node->start >= end)
			return found;
		if (node->end > start)
			return node;
	}
	return NULL;
}

struct vb_interval *vb_intervals_next(const struct vb_intervals *set, uint64_t start, uint64_t end,
				      const struct vb_interval *after)
{
	return start < end ? search(set->root, start, end, after) : NULL;
}
