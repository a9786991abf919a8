// Command render compares the results that make bench has stored, whichever runs they came from.
//
//	render FOLDER [PLOT]
//	render -growth FILE...
//
// It reads AGENT.json in FOLDER, prints the table, and writes it to FOLDER/compare.md and the SVG to PLOT.
// With -growth it compares the results of make bench-scale.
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
	err := errors.New("usage: render FOLDER [PLOT], or render -growth FILE [FILE ...]")
	switch args := os.Args[1:]; {
	case len(args) > 1 && args[0] == "-growth":
		err = growth(args[1:])
	case len(args) == 1:
		err = render(args[0], "")
	case len(args) == 2:
		err = render(args[0], args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func render(folder, plot string) error {
	var results []report.Result
	for _, agent := range []string{report.Podherd, report.Kubelet, report.Podman, report.Floor, report.Crun} {
		result, err := read(filepath.Join(folder, agent+".json"))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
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
	compared, _ := report.Split(results)
	if err := os.WriteFile(filepath.Join(folder, "compare.md"), []byte(table), 0o644); err != nil || plot == "" || len(compared) == 0 {
		return err
	}
	return os.WriteFile(plot, []byte(report.Plot(compared)), 0o644)
}

func growth(paths []string) error {
	var results []report.Result
	for _, path := range paths {
		result, err := read(path)
		if err != nil {
			return err
		}
		results = append(results, result)
	}
	fmt.Print(report.Growth(results))
	return nil
}

func read(path string) (result report.Result, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return result, err
	}
	if err := json.Unmarshal(text, &result); err != nil {
		return result, fmt.Errorf("%s: %w", path, err)
	}
	return result, nil
}
