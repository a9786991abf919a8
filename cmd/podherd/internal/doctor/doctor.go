// Package doctor checks whether a machine can run pods, and says how to fix what is wrong.
//
// It leaves nothing changed. [Examine] is the place to start: it gathers facts (inspect.go), which may block
// for a few seconds on containerd, the agent and systemd, and hands them to plain functions that
// check them (checks.go, cluster.go, crun.go, network.go, ports.go, services.go and traffic.go).
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"unicode"

	"podherd/agent"
	"podherd/internal/escape"
)

// Level says how much a finding matters.
type Level string

// Only a Failure keeps pods from running.
const (
	OK      Level = "ok"
	Note    Level = "note"
	Warning Level = "warn"
	Failure Level = "FAIL"
)

// Finding is the result of one check.
type Finding struct {
	Check  string
	Level  Level
	Detail string
	Fix    string // empty when the level is OK or Note
}

// Examine runs every check that applies to an agent with this configuration on this machine.
func Examine(ctx context.Context, cfg agent.Config) []Finding {
	if cfg.PrivateContainerd {
		cfg.Containerd = filepath.Join(cfg.RunDir, "containerd", "containerd.sock")
	}
	link, linkErr := inspectLink(ctx, cfg)
	cfg.CNIConfDir = cmp.Or(link.CNIConfDir, cfg.CNIConfDir)
	m := inspect(ctx, cfg)
	m.link, m.linkErr = link, linkErr
	return runChecks(cfg, m)
}

// Count returns how many findings have the level.
func Count(findings []Finding, level Level) int {
	n := 0
	for _, f := range findings {
		if f.Level == level {
			n++
		}
	}
	return n
}

// Print writes a line for each finding, and its fix below it.
func Print(w io.Writer, findings []Finding) error {
	width := 0
	for _, f := range findings {
		width = max(width, len(f.Check))
	}
	var text strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&text, "%-4s  %-*s  %s\n", f.Level, width, f.Check, oneLine(f.Detail))
		if f.Fix != "" {
			fmt.Fprintf(&text, "%-4s  %-*s  Fix: %s\n", "", width, "", oneLine(f.Fix))
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// oneLine keeps paths and other programs' messages from steering the terminal.
func oneLine(s string) string {
	return escape.Line(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s))
}

func ok(format string, args ...any) Finding {
	return Finding{Level: OK, Detail: fmt.Sprintf(format, args...)}
}

func note(format string, args ...any) Finding {
	return Finding{Level: Note, Detail: fmt.Sprintf(format, args...)}
}

func warn(format string, args ...any) Finding {
	return Finding{Level: Warning, Detail: fmt.Sprintf(format, args...)}
}

func fail(format string, args ...any) Finding {
	return Finding{Level: Failure, Detail: fmt.Sprintf(format, args...)}
}

func (f Finding) fix(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}
