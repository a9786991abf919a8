package files

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/git-pkgs/gitignore"

	"podherd/agent/internal/source/manifest"
)

const (
	maxIgnoreBytes = 64 << 10
	// maxListedExcluded bounds the entries that are listed although a pattern excludes them.
	maxListedExcluded = 200
)

// ignoreFile is what a scan knows of one folder's ignore file. The zero value is none.
type ignoreFile struct {
	text     []byte
	failure  string // why it cannot be read
	stamp    stamp
	missing  time.Time // since when; text is from before
	changing bool      // it is being written or replaced; text is from before
}

// exclusions are the patterns that one scan has met.
type exclusions struct {
	matcher *gitignore.Matcher    // nil until there is one
	files   map[string]ignoreFile // by folder, for every folder
	listed  int
}

// WhyNotRead says why the ignore files in root would keep a file at this path from being read, or returns "".
func WhyNotRead(root, name string) string {
	w := walk{scanner: &scanner{}, found: map[string]scanResult{}, excluded: exclusions{files: map[string]ignoreFile{}}}
	folder := "."
	for next := range strings.SplitSeq(name, "/") {
		dir := filepath.Join(root, folder)
		if _, err := os.Lstat(filepath.Join(dir, manifest.IgnoreFile)); !w.useIgnoreFile(dir, folder, err == nil) {
			return w.found[folder].failure
		}
		folder = path.Join(folder, next)
	}
	w.exclude(name, false)
	return w.found[name].ignored
}

// useIgnoreFile adds a folder's patterns. It reports false if they are not known, and so neither is which files to load.
func (w *walk) useIgnoreFile(dir, folder string, present bool) bool {
	name := path.Join(folder, manifest.IgnoreFile)
	last, known := w.ignoreFiles[folder]
	var file ignoreFile
	if present {
		file = w.readIgnoreFile(filepath.Join(dir, manifest.IgnoreFile), last, known)
	} else {
		file = last.removed()
	}
	if w.excluded.files[folder] = file; file.changing {
		w.found[name] = scanResult{busy: true}
	}
	failure := name + ": " + file.failure
	if file.failure == "" {
		failure = w.excluded.add(file.text, folder, name)
	}
	if failure != "" {
		w.found[folder] = scanResult{failure: failure + "; no file in this folder is read until that is mended"}
	} else if file.text != nil && !file.changing {
		w.found[name] = scanResult{ignored: "its patterns say which files are not manifests"}
	}
	return failure == ""
}

func (w *walk) readIgnoreFile(file string, last ignoreFile, known bool) ignoreFile {
	link, err := os.Lstat(file)
	isLink := err == nil && link.Mode().Type() == fs.ModeSymlink
	if isLink {
		w.follow(file)
	}
	unchanged := false
	if info, err := os.Stat(file); err == nil {
		unchanged = stampOf(info) == last.stamp
	}
	text, now, err := readWhole(file, w.watch != nil, unchanged || w.finished[manifest.IgnoreFile])
	switch {
	case errors.Is(err, fs.ErrNotExist) && !isLink:
		return last.removed()
	case errors.Is(err, errBusy) && known:
		return ignoreFile{text: last.text, failure: last.failure, changing: true}
	case err != nil:
		return ignoreFile{failure: "cannot read it: " + cause(err), changing: errors.Is(err, errBusy)}
	case len(text) > maxIgnoreBytes:
		return ignoreFile{failure: fmt.Sprintf("it is larger than %d KiB", maxIgnoreBytes>>10)}
	case bytes.IndexByte(text, 0) >= 0:
		return ignoreFile{failure: "it has a NUL byte; save it as UTF-8"}
	}
	return ignoreFile{text: bytes.Clone(text), stamp: now}
}

// removed keeps the patterns for removalDelay: were they dropped while git or an editor replaces the file, excluded pods would start.
func (f ignoreFile) removed() ignoreFile {
	if f.missing.IsZero() {
		f.missing = time.Now()
	}
	if f.changing = true; f.text == nil && f.failure == "" || time.Since(f.missing) >= removalDelay {
		return ignoreFile{}
	}
	return f
}

// add returns what is wrong with the first bad pattern, if there is one.
func (e *exclusions) add(text []byte, folder, name string) (failure string) {
	if len(text) == 0 {
		return ""
	}
	if e.matcher == nil {
		e.matcher = gitignore.New("") // with no root, it reads none of git's files
	}
	if folder == "." {
		folder = ""
	}
	before := len(e.matcher.Errors())
	e.matcher.AddPatternsWithSource(text, folder, name)
	if bad := e.matcher.Errors()[before:]; len(bad) > 0 {
		return fmt.Sprintf("%s:%d: bad pattern: %s", name, bad[0].Line, bad[0].Message)
	}
	return ""
}

// exclude reports whether a pattern excludes an entry, and then lists it as ignored.
func (w *walk) exclude(name string, isFolder bool) bool {
	if w.excluded.matcher == nil {
		return false
	}
	subject := name
	if isFolder {
		subject += "/"
	}
	match := w.excluded.matcher.MatchDetail(subject)
	if !match.Ignored {
		return false
	}
	if w.excluded.listed < maxListedExcluded {
		w.excluded.listed++
		w.found[name] = scanResult{ignored: fmt.Sprintf("it matches %s:%d", match.Source, match.Line), excluded: true}
	} else if source := w.found[match.Source]; source.ignored != "" {
		w.found[match.Source] = scanResult{ignored: fmt.Sprintf("its patterns exclude more than the %d entries that are listed", maxListedExcluded)}
	}
	return true
}
