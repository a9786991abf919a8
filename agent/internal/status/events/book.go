package events

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/status/cache"
)

const (
	maxPerTopic  = 10
	maxPerObject = 200
	maxSize      = 4 << 20 // by Entry.cost: about 11,000 ordinary events
	// Up to maxSize, the room follows the number of pods, so that a small node is not filled by those that have gone.
	baseSize   = 512 << 10
	sizePerPod = 16 << 10
	// corePerTopic is how many of a topic's newest entries are given up last.
	corePerTopic = 3
)

// topic groups the entries that differ only in their message.
type topic struct {
	about             *subject
	fieldPath, reason string
}

func (e *Entry) topic() topic { return topic{e.About, e.FieldPath, e.Reason} }

// book decides what merges and what is forgotten, and keeps store in step.
type book struct {
	node   string
	store  *cache.Store[*Entry]
	pages  map[subject][]*Entry // least recently seen first; never empty
	size   int
	lastID int64
	pods   func() int // nil while their number is not known
}

func newBook(node string) *book {
	return &book{node: node, store: cache.New[*Entry](), pages: map[subject][]*Entry{}}
}

// add files an occurrence, and reports whether it tells a reader something new.
func (b *book) add(e Event) (entry *Entry, news bool) {
	about := subject{e.Object.Kind, e.Object.APIVersion, e.Object.Namespace, e.Object.Name, e.Object.UID}
	if about.APIVersion == "" && about.Kind == "Pod" {
		about.APIVersion = "v1"
	}
	at := e.At.UnixMicro()
	entry = b.entry(saved{
		About: &about, FieldPath: e.Object.FieldPath, Warning: e.Type == v1.EventTypeWarning,
		Reason: e.Reason, Message: e.Message, Count: 1, First: at, Last: at,
	})
	page := b.pages[about]
	twin := findTwin(page, entry)
	if twin != nil {
		entry.Name, entry.Count = twin.Name, min(twin.Count, math.MaxInt32-1)+1
		entry.First, entry.Last = min(twin.First, at), max(twin.Last, at)
	} else {
		entry.Name = b.freshName(entry)
	}
	news = movedOn(page, entry) || twin == nil && len(inTopic(page, entry)) < maxPerTopic
	b.file(entry, twin)
	return entry, news
}

// restore files a line of the journal, which supersedes earlier lines for the
// same event.
func (b *book) restore(s saved) {
	entry := b.entry(s)
	b.file(entry, findTwin(b.pages[*s.About], entry))
}

func (b *book) entry(s saved) *Entry {
	if page := b.pages[*s.About]; len(page) > 0 {
		s.About = page[0].About
	}
	return &Entry{saved: s, node: &b.node}
}

// freshName follows Kubernetes: the object's name and the time in hexadecimal.
func (b *book) freshName(e *Entry) string {
	for {
		b.lastID = max(b.lastID+1, e.First*1000)
		name := e.About.Name + "." + strconv.FormatInt(b.lastID, 16)
		if _, taken := b.store.Get(e.GetNamespace(), name); !taken {
			return name
		}
	}
}

func (b *book) file(entry, twin *Entry) {
	if twin != nil && twin.Name == entry.Name {
		b.unlink(twin)
	} else if twin != nil {
		b.forget(twin)
	}
	about := *entry.About
	b.pages[about] = append(b.pages[about], entry)
	b.size += entry.cost()
	b.store.Put(entry)

	if same := inTopic(b.pages[about], entry); len(same) > maxPerTopic {
		b.forget(same[0])
	}
	if page := b.pages[about]; len(page) > maxPerObject {
		b.forget(leastValuedFirst(page)[0])
	}
	if room := b.room(); b.size > room {
		// Making room for many at once spares a sort for each.
		for _, e := range leastValuedFirst(b.all()) {
			if b.size <= room/16*15 {
				break
			}
			b.forget(e)
		}
	}
}

func (b *book) room() int {
	if b.pods == nil {
		return maxSize
	}
	return min(maxSize, baseSize+sizePerPod*b.pods())
}

func (b *book) forget(e *Entry) {
	b.unlink(e)
	b.store.Delete(e.GetNamespace(), e.Name)
}

func (b *book) unlink(e *Entry) {
	b.size -= e.cost()
	page := slices.DeleteFunc(b.pages[*e.About], func(other *Entry) bool { return other == e })
	if len(page) == 0 {
		delete(b.pages, *e.About)
	} else {
		b.pages[*e.About] = page
	}
}

// all returns every entry, least recently seen first.
func (b *book) all() []*Entry {
	var entries []*Entry
	for _, page := range b.pages {
		entries = append(entries, page...)
	}
	slices.SortStableFunc(entries, func(x, y *Entry) int { return cmp.Compare(x.Last, y.Last) })
	return entries
}

func findTwin(page []*Entry, e *Entry) *Entry {
	for _, other := range page {
		if other.topic() == e.topic() && other.Warning == e.Warning && other.Message == e.Message {
			return other
		}
	}
	return nil
}

func inTopic(page []*Entry, e *Entry) []*Entry {
	return slices.DeleteFunc(slices.Clone(page), func(other *Entry) bool { return other.topic() != e.topic() })
}

// movedOn reports whether the container took a normal step since e's topic
// last came up. That makes a second "Started" news, and the hundredth failed
// probe in a row not.
func movedOn(page []*Entry, e *Entry) bool {
	for _, other := range slices.Backward(page) {
		if other.topic() == e.topic() {
			return false
		}
		if other.FieldPath == e.FieldPath && !other.Warning {
			return true
		}
	}
	return false
}

// leastValuedFirst takes entries oldest first, and moves to the front those
// beyond the core of their topic.
func leastValuedFirst(entries []*Entry) []*Entry {
	left := map[topic]int{}
	for _, e := range entries {
		left[e.topic()]++
	}
	var surplus, core []*Entry
	for _, e := range entries {
		if left[e.topic()] > corePerTopic {
			surplus = append(surplus, e)
		} else {
			core = append(core, e)
		}
		left[e.topic()]--
	}
	return append(surplus, core...)
}
