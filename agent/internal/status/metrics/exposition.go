package metrics

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// exposition is a document in Prometheus' text format, which keeps the series of one family together.
// Of two series with the same labels it keeps the first, since Prometheus may refuse a document that has both.
type exposition struct {
	families []*family
	byName   map[string]*family
}

type family struct {
	name string
	text bytes.Buffer
	has  map[string]bool // the series in text
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// label is a piece of a label set; pieces are joined with +.
func label(name, value string) string {
	return name + `="` + labelEscaper.Replace(strings.ToValidUTF8(value, "?")) + `",`
}

// family adds the family, unless it is there.
func (p *exposition) family(name, kind, help string) *family {
	if f := p.byName[name]; f != nil {
		return f
	} else if p.byName == nil {
		p.byName = map[string]*family{}
	}
	f := &family{name: name, has: map[string]bool{}}
	fmt.Fprintf(&f.text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
	p.families, p.byName[name] = append(p.families, f), f
	return f
}

func (f *family) add(labels string, value float64) { f.addPart("", labels, value) }

// addAt also says when the value was read, from which a client computes rates.
func (f *family) addAt(labels string, value float64, at time.Time) {
	f.write("", labels, fmt.Sprintf("%s %d", number(value), at.UnixMilli()))
}

func (f *family) addPart(suffix, labels string, value float64) {
	f.write(suffix, labels, number(value))
}

func (f *family) write(suffix, labels, sample string) {
	if labels != "" {
		labels = "{" + strings.TrimSuffix(labels, ",") + "}"
	}
	if series := suffix + labels; !f.has[series] {
		f.has[series] = true
		fmt.Fprintf(&f.text, "%s%s %s\n", f.name, series, sample)
	}
}

func (f *family) addHistogram(h histogram) {
	for i, bound := range startBounds {
		f.addPart("_bucket", label("le", number(bound)), float64(h.upTo[i]))
	}
	f.addPart("_bucket", label("le", "+Inf"), float64(h.count))
	f.addPart("_sum", "", h.sum)
	f.addPart("_count", "", float64(h.count))
}

func number(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}

// section writes families that no other section of its page has.
type section func(context.Context, *exposition) error

// page runs its sections together, so that their waits for containerd or a disk do not add up.
func page(sections ...section) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		parts := make([]exposition, len(sections))
		var filling errgroup.Group
		for i, fill := range sections {
			filling.Go(func() error { return fill(r.Context(), &parts[i]) })
		}
		if err := filling.Wait(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		for _, part := range parts {
			for _, f := range part.families {
				_, _ = f.text.WriteTo(w) // fails only when the client has left
			}
		}
	}
}
