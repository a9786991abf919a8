// Command render compares the results that make bench has stored, whichever runs they came from.
//
//	render FOLDER [PLOT]
//
// It reads AGENT.json in FOLDER, prints the table, and writes it to FOLDER/compare.md and the SVG to PLOT.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"podherd/test/bench/report"
)

func main() {
	err := errors.New("usage: render FOLDER [PLOT]")
	switch len(os.Args) {
	case 2:
		err = render(os.Args[1], "")
	case 3:
		err = render(os.Args[1], os.Args[2])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func render(folder, plot string) error {
	var results []report.Result
	for _, agent := range []string{report.Podherd, report.Kubelet, report.Podman} {
		path := filepath.Join(folder, agent+".json")
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		var result report.Result
		if err := json.Unmarshal(text, &result); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		results = append(results, result)
	}
	if len(results) == 0 {
		return fmt.Errorf("%s holds no results", folder)
	}
	if err := report.Comparable(results); err != nil {
		return fmt.Errorf("%w: measure one again, or remove its file from %s", err, folder)
	}
	table := report.Markdown(results)
	fmt.Print(table)
	if err := os.WriteFile(filepath.Join(folder, "compare.md"), []byte(table), 0o644); err != nil || plot == "" {
		return err
	}
	return os.WriteFile(plot, []byte(report.Plot(results)), 0o644)
}
