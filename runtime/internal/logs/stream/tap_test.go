package stream

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// copying returns a folder with a copier, and a function that passes text through its stdout.
func copying(t *testing.T) (Folder, *Copier, func(string)) {
	folder, err := Create(t.TempDir(), Spec{Log: filepath.Join(t.TempDir(), "0.log")})
	must(t, err)
	copier, err := Resume(folder, Progress{}, &Shared{Rotated: func(string) {}})
	must(t, err)
	t.Cleanup(copier.Close)
	fifo, err := os.OpenFile(folder.FIFO(0), os.O_WRONLY, 0)
	must(t, err)
	t.Cleanup(func() { _ = fifo.Close() })
	return folder, copier, func(text string) {
		_, err := fifo.WriteString(text)
		must(t, err)
		copier.Step(0)
	}
}

func drain(t *testing.T, tap *Tap) (string, error) {
	var got bytes.Buffer
	ended := make(chan struct{})
	close(ended)
	err := tap.Copy(t.Context(), [2]io.Writer{&got}, ended)
	return got.String(), err
}

func TestEachTapGetsEveryByteFromItsStart(t *testing.T) {
	folder, copier, write := copying(t)
	line := strings.Repeat("x", holeSize) + "\r\n"
	write("before\n")
	early, err := folder.Tap()
	must(t, err)
	defer early.Close()
	write(line)
	late, err := folder.Tap()
	must(t, err)
	defer late.Close()
	write(line)
	if got, err := drain(t, late); err != nil || got != line {
		t.Errorf("the late tap got %d bytes, %v", len(got), err)
	}
	write(line + "prompt> ")
	if got, err := drain(t, early); err != nil || got != line+line+line+"prompt> " {
		t.Errorf("the early tap got %d bytes, %v", len(got), err)
	}
	late.Close()
	if write(line); copier.freed[0] != 3*holeSize {
		t.Errorf("freed %d bytes, want all that the tap has read", copier.freed[0])
	}
}

func TestATapThatFallsBehindFailsAndHoldsNoMore(t *testing.T) {
	folder, copier, write := copying(t)
	tap, err := folder.Tap()
	must(t, err)
	defer tap.Close()
	line := strings.Repeat("x", 2*holeSize-1) + "\n"
	for range maxTapLag/len(line) + 2 {
		write(line)
	}
	if got, err := drain(t, tap); got != "" || !errors.Is(err, errTapBehind) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	if held := copier.size[0] - copier.freed[0]; held != maxTapLag {
		t.Errorf("the spool holds %d bytes", held)
	}
}
