package startqueue

// Backlogged reports whether any caller waits for a slot.
func (q *Queue) Backlogged() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting[Containers])+len(q.waiting[Sandboxes]) > 0
}
