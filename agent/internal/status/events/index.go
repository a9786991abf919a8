package events

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/status/cache"
	"podherd/internal/sorting"
)

const (
	maxPerTopic  = 10
	maxPerObject = 200
	maxSize      = 4 << 20 // by Entry.cost: about 11,000 ordinary events
	// Up to maxSize, the limit follows the number of pods, so that a small node is not filled by those that have gone.
	baseSize   = 512 << 10
	sizePerPod = 16 << 10
	// protectedPerTopic is how many of a topic's newest entries are given up last.
	protectedPerTopic = 3
)

// topic groups the entries that differ only in their message.
type topic struct {
	about             *object
	fieldPath, reason string
}

func (e *Entry) topic() topic { return topic{e.About, e.FieldPath, e.Reason} }

// index decides what merges and what is forgotten, and keeps store in step.
type index struct {
	node     string
	store    *cache.Store[*Entry]
	byObject map[object][]*Entry // least recently seen first; never empty
	size     int
	lastID   int64
	pods     func() int // nil while their number is not known
}

func newIndex(node string) *index {
	return &index{node: node, store: cache.New[*Entry](), byObject: map[object][]*Entry{}}
}

// add records an occurrence, and reports whether it tells a reader something new.
func (x *index) add(e Event) (entry *Entry, isNew bool) {
	about := object{e.Object.Kind, e.Object.APIVersion, e.Object.Namespace, e.Object.Name, e.Object.UID}
	if about.APIVersion == "" && about.Kind == "Pod" {
		about.APIVersion = "v1"
	}
	at := e.At.UnixMicro()
	entry = x.entry(saved{
		About: &about, FieldPath: e.Object.FieldPath, Warning: e.Type == v1.EventTypeWarning,
		Reason: e.Reason, Message: e.Message, Count: 1, First: at, Last: at,
	})
	entries := x.byObject[about]
	same := findSame(entries, entry)
	if same != nil {
		entry.Name, entry.Count = same.Name, min(same.Count, math.MaxInt32-1)+1
		entry.First, entry.Last = min(same.First, at), max(same.Last, at)
	} else {
		entry.Name = x.newName(entry)
	}
	isNew = progressedSince(entries, entry) || same == nil && len(inTopic(entries, entry)) < maxPerTopic
	x.insert(entry, same)
	return entry, isNew
}

// restore takes a line of the journal, which supersedes earlier lines for the
// same event.
func (x *index) restore(s saved) {
	entry := x.entry(s)
	x.insert(entry, findSame(x.byObject[*s.About], entry))
}

func (x *index) entry(s saved) *Entry {
	if entries := x.byObject[*s.About]; len(entries) > 0 {
		s.About = entries[0].About
	}
	return &Entry{saved: s, node: &x.node}
}

// newName follows Kubernetes: the object's name and the time in hexadecimal.
func (x *index) newName(e *Entry) string {
	for {
		x.lastID = max(x.lastID+1, e.First*1000)
		name := e.About.Name + "." + strconv.FormatInt(x.lastID, 16)
		if _, taken := x.store.Get(e.GetNamespace(), name); !taken {
			return name
		}
	}
}

func (x *index) insert(entry, same *Entry) {
	if same != nil && same.Name == entry.Name {
		x.unlink(same)
	} else if same != nil {
		x.forget(same)
	}
	about := *entry.About
	x.byObject[about] = append(x.byObject[about], entry)
	x.size += entry.cost()
	x.store.Put(entry)

	if topic := inTopic(x.byObject[about], entry); len(topic) > maxPerTopic {
		x.forget(topic[0])
	}
	if entries := x.byObject[about]; len(entries) > maxPerObject {
		x.forget(evictionOrder(entries)[0])
	}
	if sizeLimit := x.sizeLimit(); x.size > sizeLimit {
		// Making room for many at once spares a sort for each.
		for _, e := range evictionOrder(x.all()) {
			if x.size <= sizeLimit/16*15 {
				break
			}
			x.forget(e)
		}
	}
}

func (x *index) sizeLimit() int {
	if x.pods == nil {
		return maxSize
	}
	return min(maxSize, baseSize+sizePerPod*x.pods())
}

func (x *index) forget(e *Entry) {
	x.unlink(e)
	x.store.Delete(e.GetNamespace(), e.Name)
}

func (x *index) unlink(e *Entry) {
	x.size -= e.cost()
	entries := slices.DeleteFunc(x.byObject[*e.About], func(other *Entry) bool { return other == e })
	if len(entries) == 0 {
		delete(x.byObject, *e.About)
	} else {
		x.byObject[*e.About] = entries
	}
}

// all returns every entry, least recently seen first.
func (x *index) all() []*Entry {
	entries := slices.Concat(slices.Collect(maps.Values(x.byObject))...)
	sorting.Sort(entries, func(a, b *Entry) int { return cmp.Compare(a.Last, b.Last) })
	return entries
}

func findSame(entries []*Entry, e *Entry) *Entry {
	for _, other := range entries {
		if other.topic() == e.topic() && other.Warning == e.Warning && other.Message == e.Message {
			return other
		}
	}
	return nil
}

func inTopic(entries []*Entry, e *Entry) []*Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(other *Entry) bool { return other.topic() != e.topic() })
}

// progressedSince reports whether the container took a normal step since e's topic
// last came up. That makes a second "Started" new, and the hundredth failed
// probe in a row not.
func progressedSince(entries []*Entry, e *Entry) bool {
	for _, other := range slices.Backward(entries) {
		if other.topic() == e.topic() {
			return false
		}
		if other.FieldPath == e.FieldPath && !other.Warning {
			return true
		}
	}
	return false
}

// evictionOrder takes entries oldest first, and moves to the front all but
// the newest protectedPerTopic of each topic.
func evictionOrder(entries []*Entry) []*Entry {
	left := map[topic]int{}
	for _, e := range entries {
		left[e.topic()]++
	}
	var surplus, protected []*Entry
	for _, e := range entries {
		if left[e.topic()] > protectedPerTopic {
			surplus = append(surplus, e)
		} else {
			protected = append(protected, e)
		}
		left[e.topic()]--
	}
	return append(surplus, protected...)
}
