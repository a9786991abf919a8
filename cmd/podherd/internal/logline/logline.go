// Package logline formats the agent's log for people: one short line a record,
// with the pod first, and nothing in it that a terminal would act on.
//
//	13:04:05.120 INFO  default/web[app] Started: Started container app
//	13:04:09.377 WARN  default/web cannot save state error="disk full"
//
// Logging blocks when the writer does. Read [New] first.
package logline

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"podherd/internal/escape"
)

// Prefix is how a line begins.
type Prefix int

// The prefixes.
const (
	Clock    Prefix = iota // time and level, for someone watching
	Date                   // with the date too, for a file
	Priority               // a syslog priority alone: journald adds the time
)

// StderrPrefix returns the prefix that suits where stderr leads.
func StderrPrefix() Prefix {
	if journald, _ := journal.StderrIsJournalStream(); journald {
		return Priority
	}
	if info, err := os.Stderr.Stat(); err == nil && info.Mode().IsRegular() {
		return Date
	}
	return Clock
}

// Handler is a slog.Handler.
type Handler struct {
	out    *log.Logger // keeps concurrent lines apart
	prefix Prefix
	level  slog.Level
	group  string // ends in "." unless empty
	fields []field
}

type field struct{ key, value string }

// New returns a handler for records of that level and above.
func New(w io.Writer, prefix Prefix, level slog.Level) *Handler {
	return &Handler{out: log.New(w, "", 0), prefix: prefix, level: level}
}

// Enabled implements slog.Handler.
func (h *Handler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

// WithAttrs implements slog.Handler.
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	child := *h
	child.fields = flatten(slices.Clone(h.fields), h.group, attrs...)
	return &child
}

// WithGroup implements slog.Handler.
func (h *Handler) WithGroup(name string) slog.Handler {
	child := *h
	child.group = nest(h.group, name)
	return &child
}

// Handle implements slog.Handler.
func (h *Handler) Handle(_ context.Context, r slog.Record) error {
	fields := slices.Clone(h.fields)
	r.Attrs(func(attr slog.Attr) bool {
		fields = flatten(fields, h.group, attr)
		return true
	})
	take := func(key string) (value string) {
		if i := slices.IndexFunc(fields, func(f field) bool { return f.key == key }); i >= 0 {
			value = fields[i].value
			fields = slices.Delete(fields, i, i+1)
		}
		return value
	}

	line := h.begin(r.Time, r.Level)
	if pod := take("pod"); pod != "" {
		if container := take("container"); container != "" {
			pod += "[" + container + "]"
		}
		line += pod + " "
	}
	if r.Message == "event" {
		line += take("reason") + ": " + strings.TrimSpace(take("message"))
	} else {
		line += r.Message
	}
	for _, f := range fields {
		if f.value == "" || strings.ContainsAny(f.value, ` "=`) {
			f.value = strconv.Quote(f.value)
		}
		line += " " + f.key + "=" + f.value
	}
	return h.out.Output(0, escape.Line(line))
}

func (h *Handler) begin(at time.Time, level slog.Level) string {
	const clock = "15:04:05.000"
	switch {
	case h.prefix == Clock:
		return fmt.Sprintf("%s %-5s ", at.Format(clock), level)
	case h.prefix == Date:
		return fmt.Sprintf("%s %-5s ", at.Format(time.DateOnly+" "+clock), level)
	case level >= slog.LevelError:
		return "<3>"
	case level >= slog.LevelWarn:
		return "<4>"
	case level >= slog.LevelInfo:
		return "<6>"
	}
	return "<7>"
}

func flatten(fields []field, group string, attrs ...slog.Attr) []field {
	for _, attr := range attrs {
		if value := attr.Value.Resolve(); value.Kind() == slog.KindGroup {
			fields = flatten(fields, nest(group, attr.Key), value.Group()...)
		} else if attr.Key != "" {
			fields = append(fields, field{group + attr.Key, value.String()})
		}
	}
	return fields
}

func nest(group, name string) string {
	if name == "" {
		return group
	}
	return group + name + "."
}
