#include "util/timer.h"

/* Joins two heaps whose roots have no siblings. */
static struct vb_timer *meld(struct vb_timer *a, struct vb_timer *b)
{
	struct vb_timer *parent, *child;

	if (!a || !b)
		return a ? a : b;
	parent = b->deadline < a->deadline ? b : a;
	child = parent == a ? b : a;
	child->sibling = parent->child;
	if (parent->child)
		parent->child->before = child;
	child->before = parent;
	parent->child = child;
	return parent;
}

static struct vb_timer *take_first(struct vb_timer **list)
{
	struct vb_timer *first = *list;

	if (first) {
		*list = first->sibling;
		first->sibling = first->before = NULL;
	}
	return first;
}

static struct vb_timer *meld_siblings(struct vb_timer *list)
{
	struct vb_timer *pairs = NULL, *root = NULL;

	while (list) {
		struct vb_timer *first = take_first(&list);
		struct vb_timer *pair = meld(first, take_first(&list));

		pair->sibling = pairs;
		pairs = pair;
	}
	while (pairs)
		root = meld(root, take_first(&pairs));
	return root;
}

void vb_timer_cancel(struct vb_timers *timers, struct vb_timer *timer)
{
	if (!timer->armed)
		return;
	if (timer == timers->root) {
		timers->root = NULL;
	} else {
		if (timer->before->child == timer)
			timer->before->child = timer->sibling;
		else
			timer->before->sibling = timer->sibling;
		if (timer->sibling)
			timer->sibling->before = timer->before;
	}
	timers->root = meld(timers->root, meld_siblings(timer->child));
	timer->child = timer->sibling = timer->before = NULL;
	timer->armed = false;
}

void vb_timer_set(struct vb_timers *timers, struct vb_timer *timer, vb_time deadline)
{
	vb_timer_cancel(timers, timer);
	if (deadline == VB_NEVER)
		return;
	timer->deadline = deadline;
	timer->armed = true;
	timers->root = meld(timers->root, timer);
}

void vb_timers_run(struct vb_timers *timers, vb_time now)
{
	while (timers->root && timers->root->deadline <= now) {
		struct vb_timer *timer = timers->root;

		vb_timer_cancel(timers, timer);
		timer->fire(timer, now);
	}
}
