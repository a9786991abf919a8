package files

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
)

// Check gives the results that [Watch] would give if these files, folders and
// "-" for stdin were one new folder. Paths in the result begin as given. A
// file that is named is checked whatever its name and type.
func Check(paths []string, stdin io.Reader) ([]apitypes.ManifestFile, error) {
	scan := map[string]scanResult{}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if err := scanPath(scan, path, stdin); err != nil {
			return nil, fmt.Errorf("read %s: %s", path, cause(err))
		}
	}
	f, now := newFolderState(), time.Now()
	f.update(scan, now, now)
	return f.snapshot(now).Files, nil
}

func scanPath(scan map[string]scanResult, path string, stdin io.Reader) error {
	if path == "-" {
		data, err := readBounded(stdin)
		scan["<stdin>"] = parseIfChanged("<stdin>", data, scanResult{})
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	path = filepath.Clean(path)
	if info.IsDir() {
		for name, seen := range (&scanner{root: path}).scan(hints{}) {
			scan[filepath.Join(path, name)] = seen.renamed(filepath.Join(path, name))
		}
		return nil
	}
	data, err := readBounded(file)
	seen := parseIfChanged(path, data, scanResult{})
	if why := whyIgnored(path); why != "" && info.Mode().IsRegular() {
		seen.content.Notes = append(seen.content.Notes, manifest.Problem{File: path, Message: "the agent would ignore this file: " + why})
	}
	scan[path] = seen
	return err
}

func (s scanResult) renamed(path string) scanResult {
	for _, problems := range [][]manifest.Problem{s.content.Errors, s.content.Warnings, s.content.Notes} {
		for i := range problems {
			problems[i].File = path
		}
	}
	return s
}
