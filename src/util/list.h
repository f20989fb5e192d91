/* Intrusive circular lists. A head, and a node that is on no list, points to itself. */
#pragma once

#include "util/base.h"

struct vb_list {
	struct vb_list *next, *prev;
};

static inline void vb_list_init(struct vb_list *list)
{
	list->next = list->prev = list;
}

static inline bool vb_list_empty(const struct vb_list *list)
{
	return list->next == list;
}

static inline void vb_list_append(struct vb_list *head, struct vb_list *node)
{
	node->prev = head->prev;
	node->next = head;
	head->prev->next = node;
	head->prev = node;
}

/* Harmless for a node that is on no list. */
static inline void vb_list_remove(struct vb_list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	vb_list_init(node);
}

/* Removes and returns the first node, or NULL. */
static inline struct vb_list *vb_list_pop(struct vb_list *head)
{
	struct vb_list *node = head->next;

	if (node == head)
		return NULL;
	head->next = node->next;
	node->next->prev = head;
	vb_list_init(node);
	return node;
}

#define vb_list_for_each(node, head)                                                               \
	for (struct vb_list *node = (head)->next; node != (head); node = node->next)

/* The body may remove `node`, and no other. */
#define vb_list_for_each_safe(node, head)                                                          \
	for (struct vb_list *node = (head)->next, *node##_next = node->next; node != (head);       \
	     node = node##_next, node##_next = node->next)
