package logfile

import (
	"bufio"
	"errors"
	"time"
)

// maxHeld is the most of one line that a printer holds back.
const maxHeld = 4 * MaxText

var errLimit = errors.New("byte limit reached")

// printer turns records back into lines. It holds back the parts of a line
// until that ends, so that what the other output wrote meanwhile does not land inside it.
type printer struct {
	query   Query
	out     *bufio.Writer
	skip    int64 // lines still to skip
	written int64
	midLine bool // of what has been printed
	held    [2]heldLine
}

type heldLine struct {
	time, text []byte // the time is that of the first part
	recent     bool   // some part is from query.Since or later
}

func (p *printer) print(r Record) error {
	line := &p.held[r.Output]
	if len(line.text) == 0 {
		line.time = append(append(line.time[:0], r.Time...), ' ')
	}
	line.text = append(line.text, r.Text...)
	line.recent = line.recent || p.isRecent(r)
	if r.Partial && len(line.text) < maxHeld {
		return nil
	} else if r.Partial {
		return p.release(line)
	}
	line.text = append(line.text, '\n')
	err := p.release(line)
	p.skip = max(0, p.skip-1)
	return err
}

func (p *printer) isRecent(r Record) bool {
	if p.query.Since.IsZero() {
		return true
	}
	at, err := time.Parse(time.RFC3339Nano, string(r.Time))
	return err == nil && !at.Before(p.query.Since)
}

// printUnfinished is for when the log holds no more for now.
func (p *printer) printUnfinished() error {
	first, second := &p.held[0], &p.held[1]
	if string(second.time) < string(first.time) {
		first, second = second, first
	}
	err := errors.Join(p.release(first), p.release(second))
	p.skip = 0 // all that follows is new
	return err
}

// release prints what is held of a line, if the query asks for it.
func (p *printer) release(line *heldLine) error {
	text, wanted := line.text, line.recent && p.skip == 0
	line.text, line.recent = text[:0], false
	if len(text) == 0 || !wanted {
		return nil
	}
	if !p.midLine && p.query.Timestamps {
		if err := p.write(line.time); err != nil {
			return err
		}
	}
	p.midLine = text[len(text)-1] != '\n'
	return p.write(text)
}

func (p *printer) write(text []byte) error {
	limit := p.query.LimitBytes
	if limit > 0 {
		text = text[:min(int64(len(text)), limit-p.written)]
	}
	p.written += int64(len(text))
	if _, err := p.out.Write(text); err != nil {
		return err
	}
	if limit > 0 && p.written == limit {
		return errLimit
	}
	return nil
}
