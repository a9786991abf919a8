package files

import (
	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
)

// room is how much of the folder's limits is taken. Files that have their share keep it, so only a new or grown one is refused.
type room struct{ used manifest.Size }

// admit counts a file's content in place of its last, or drops the content if it does not fit.
// A file with an error keeps its share, as its last good version may still be current.
func (r *room) admit(name string, seen, last scanResult) scanResult {
	if seen.share = last.share; len(seen.content.Errors) > 0 {
		return seen
	}
	size, others := seen.content.Size, r.used.Minus(last.share)
	if why := size.WhyNoRoom(others); why != "" {
		seen.wants = &size
		seen.content = manifest.Result{Keys: seen.content.Keys, Errors: []manifest.Problem{{File: name, Message: why + apitypes.NoRoom}}}
		return seen
	}
	seen.share, r.used = size, others.Plus(size)
	return seen
}

// nowFits reports whether a file that was refused for its size should be read again.
func (r *room) nowFits(file scanResult) bool {
	return file.wants != nil && file.wants.WhyNoRoom(r.used.Minus(file.share)) == ""
}

// recount frees the shares of the files that were read before and are not now, and reports whether that lets another in.
func (r *room) recount(before, now map[string]cachedFile) bool {
	for name, file := range before {
		if _, kept := now[name]; !kept {
			r.used = r.used.Minus(file.share)
		}
	}
	for _, file := range now {
		if r.nowFits(file.scanResult) {
			return true
		}
	}
	return false
}
