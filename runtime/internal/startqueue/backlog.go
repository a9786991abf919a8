package startqueue

// Waiting counts the callers of one priority that have no slot yet.
func (q *Queue) Waiting(priority Priority) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting[priority])
}
