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
// file that is named is checked whatever its name and type. With references, the
// results also say what the files need of one another and do not find. The namespace is as for [manifest.ParseIn].
func Check(paths []string, stdin io.Reader, namespace string, references *manifest.ReferenceOptions) ([]apitypes.ManifestFile, error) {
	scan, taken := map[string]scanResult{}, new(room)
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if err := scanPath(scan, taken, namespace, path, stdin); err != nil {
			return nil, fmt.Errorf("read %s: %s", path, cause(err))
		}
	}
	f, now := newFolderState(), time.Now()
	f.update(scan, now, now)
	files := f.snapshot(now).Files
	if references != nil {
		options := *references
		options.Namespace = namespace
		addReferences(files, scan, options)
	}
	return files, nil
}

func addReferences(files []apitypes.ManifestFile, scan map[string]scanResult, options manifest.ReferenceOptions) {
	var texts []manifest.File
	for _, file := range files {
		texts = append(texts, manifest.File{Name: file.Path, Data: scan[file.Path].text, Accepted: file.State == apitypes.Accepted})
	}
	found := manifest.CheckReferences(texts, options)
	for i := range files {
		file := &files[i]
		file.Warnings, file.Notes = slices.Concat(file.Warnings, found[file.Path].Warnings), slices.Concat(file.Notes, found[file.Path].Notes)
	}
}

func scanPath(scan map[string]scanResult, taken *room, namespace, path string, stdin io.Reader) error {
	if path == "-" {
		data, err := readBounded(stdin)
		seen := taken.admit("<stdin>", parseIfChanged(namespace, "<stdin>", data, scanResult{}), scanResult{})
		seen.text = data
		scan["<stdin>"] = seen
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
		folder := &scanner{root: path, namespace: namespace, room: *taken}
		for name, seen := range folder.scan(hints{}) {
			scan[filepath.Join(path, name)] = seen.renamed(filepath.Join(path, name))
		}
		*taken = folder.room
		return nil
	}
	data, err := readBounded(file)
	seen := taken.admit(path, parseIfChanged(namespace, path, data, scanResult{}), scanResult{})
	seen.text = data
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
