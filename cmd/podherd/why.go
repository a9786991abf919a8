package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/agent"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/why"
)

func newWhyCommand() *cobra.Command {
	var namespace, format string
	cmd := &cobra.Command{
		Use:   "why POD|TYPE/NAME|FILE",
		Short: "Say what is wrong, what shows it, and what to change",
		Long: `Say why a pod does not start, is not ready, restarts or is slow to stop, or why a
file is not running: the cause, the evidence, and the file and line to change.
A pod that has gone lately can still be named.`,
		Example: `  podherd why web
  podherd why deploy/shop
  podherd why /etc/podherd/manifests/web.yaml -o json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if format != "" && format != "json" {
				return misuse(cmd, "--output must be json, not %q", format)
			}
			s, err := parseSubject(namespace, args)
			if err != nil && len(args) != 1 {
				return misuse(cmd, "%w", err)
			}
			c := connect(cmd)
			var report why.Report
			if err == nil {
				report, err = diagnose(cmd.Context(), c, s)
			}
			if len(args) == 1 && (s == subject{} || apierrors.IsNotFound(err)) {
				report, err = diagnosePath(cmd.Context(), c, args[0], s, err)
			}
			if err != nil {
				return err
			}
			if format == "json" {
				return printDocument(cmd.OutOrStdout(), format, report)
			}
			return report.Text(cmd.OutOrStdout())
		},
	}
	addNamespaceFlag(cmd, &namespace)
	cmd.Flags().StringVarP(&format, "output", "o", "", "`format`: json")
	return cmd
}

// diagnose explains a pod or a workload.
func diagnose(ctx context.Context, c *client.Client, s subject) (why.Report, error) {
	files, err := c.Manifests(ctx)
	if err != nil {
		return why.Report{}, err
	}
	report, err := diagnoseObject(ctx, c, s, files)
	return why.WithFile(report, files), err
}

// diagnoseFile explains a file that the agent lists, and the pods and workloads in it.
func diagnoseFile(ctx context.Context, c *client.Client, file agent.ManifestFile) (why.Report, error) {
	var parts []why.Report
	for _, key := range file.Objects {
		s, runs := subjectOfKey(key, runningKinds...)
		if !runs {
			continue
		}
		part, err := diagnoseObject(ctx, c, s, []agent.ManifestFile{file})
		if apierrors.IsNotFound(err) {
			part = why.Unborn(s.String())
		} else if err != nil {
			return why.Report{}, err
		}
		parts = append(parts, part)
	}
	return why.File(file, parts), nil
}

// diagnosePath is for a word that names no object: it may be a file, or a pod whose file was refused.
func diagnosePath(ctx context.Context, c *client.Client, path string, s subject, notFound error) (why.Report, error) {
	folder, files, err := c.ManifestFolder(ctx)
	if err != nil {
		return why.Report{}, err
	}
	info, absent := os.Stat(path)
	matches := []func(agent.ManifestFile) bool{
		func(f agent.ManifestFile) bool {
			listed, err := os.Stat(filepath.Join(folder, f.Path))
			return absent == nil && err == nil && os.SameFile(info, listed)
		},
		func(f agent.ManifestFile) bool {
			return f.Path == filepath.Clean(path) || filepath.Join(folder, f.Path) == filepath.Clean(path)
		},
		func(f agent.ManifestFile) bool { return slices.Contains(f.Refused, s.key()) },
	}
	for _, match := range matches {
		if i := slices.IndexFunc(files, match); i >= 0 {
			report, err := diagnoseFile(ctx, c, files[i])
			report.Subject = filepath.Join(folder, files[i].Path) // a file of that name may be at hand too
			return report, err
		}
	}
	if absent == nil && info.Mode().IsRegular() {
		verdicts, err := agent.Validate([]string{path}, nil)
		if err != nil || len(verdicts) == 0 {
			return why.Report{}, errors.Join(err, notFound)
		}
		return why.Stray(verdicts[0], folder), nil
	}
	if s == (subject{}) || strings.Contains(path, ".") {
		return why.Report{}, fmt.Errorf("%q is no pod, workload or file here, and no file in %s; see \"podherd get pods -A\" and \"podherd get manifests\"", path, folder)
	}
	return why.Report{}, notFound
}
