package files

import "time"

// dateObjects notes when each current object first appeared, and forgets the others.
// An object keeps its date through edits, moves to another file, and restarts.
func (f *folderState) dateObjects(now time.Time) {
	created := make(map[string]time.Time, len(f.created))
	date := func(key string) {
		if created[key] = f.created[key]; created[key].IsZero() {
			created[key] = now.UTC()
		}
	}
	for _, e := range f.files {
		for _, o := range e.current {
			date(o.Key())
		}
	}
	for key := range f.removed {
		date(key)
	}
	f.created = created
}
