package change

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/install"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/output"
	"podherd/internal/apitypes"
	"podherd/internal/escape"
)

type applyOptions struct {
	paths                []string
	name                 string
	wait, dryRun, atomic bool
	timeout              time.Duration
}

func newApplyCommand() *cobra.Command {
	var o applyOptions
	cmd := &cobra.Command{
		Use:   "apply -f FILE|DIR|-",
		Short: "Check manifests, put them into the manifest folder, and wait for the result",
		Long: `Check manifests, show what will start, be replaced or stop, and put the files
into the agent's manifest folder under their own names. Other files stay.`,
		Example: `  sudo podherd apply -f shop.yaml --wait
  sudo podherd apply -f ./stack --atomic --timeout 2m
  helm template ./chart | sudo podherd apply -f - --name shop.yaml --dry-run`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch o.wait = o.wait || o.atomic || cmd.Flags().Changed("timeout"); {
			case len(o.paths) == 0:
				return cli.UsageErrorf(cmd, `give -f a file, a folder, or "-" for standard input`)
			case o.timeout <= 0:
				return cli.UsageErrorf(cmd, "--timeout must be positive, not %s", o.timeout)
			case o.name != "" && (!filepath.IsLocal(o.name) || !isManifestName(o.name)):
				return cli.UsageErrorf(cmd, "--name must be a path within the manifest folder that ends in .yaml, .yml or .json, not %q", o.name)
			}
			files, err := o.read(cmd)
			if err != nil {
				return err
			}
			err = o.apply(cmd, files)
			if errors.Is(err, fs.ErrPermission) {
				err = fmt.Errorf("%w\nRun this command with sudo", err)
			}
			return err
		},
	}
	f := cmd.Flags()
	f.StringArrayVarP(&o.paths, "filename", "f", nil, "a `file`, a folder, or - for standard input; may be repeated")
	f.StringVar(&o.name, "name", "", "the one file's `path` in the manifest folder (default its own name, or for - that of its first object)")
	f.BoolVar(&o.wait, "wait", false, "wait until all is ready, and otherwise fail with the diagnosis")
	f.DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long to wait; implies --wait")
	f.BoolVar(&o.atomic, "atomic", false, "put the previous files back if the result is not ready; implies --wait")
	f.BoolVar(&o.dryRun, "dry-run", false, "only show what would happen")
	return cmd
}

func isManifestName(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) && !strings.Contains("/"+filepath.Clean(path), "/.")
}

// read validates the input and names each file of it. Those that run nothing
// come first, so that no pod starts ahead of its configuration.
func (o *applyOptions) read(cmd *cobra.Command) ([]apitypes.File, error) {
	var piped bytes.Buffer
	manifests, err := agent.Validate(o.paths, io.TeeReader(cmd.InOrStdin(), &piped))
	if err != nil {
		return nil, err
	}
	if err := reportProblems(cmd, manifests); err != nil {
		return nil, err
	}
	manifests = slices.DeleteFunc(manifests, func(m agent.ManifestFile) bool { return m.State != "Accepted" })
	if len(manifests) == 0 {
		return nil, errors.New("there is no manifest to apply")
	} else if o.name != "" && len(manifests) > 1 {
		return nil, cli.UsageErrorf(cmd, "--name is for one file, and there are %d", len(manifests))
	}
	var config, running []apitypes.File
	sources := map[string]string{}
	for _, m := range manifests {
		file := apitypes.File{Path: filepath.Clean(cmp.Or(o.name, o.targetPath(m))), Data: piped.Bytes()}
		if m.Path != "<stdin>" {
			if file.Data, err = os.ReadFile(m.Path); err != nil {
				return nil, err
			}
		}
		if other, taken := sources[file.Path]; taken {
			return nil, fmt.Errorf("%s and %s would both become %s", other, m.Path, file.Path)
		} else if !isManifestName(file.Path) {
			return nil, cli.UsageErrorf(cmd, "the agent would not load %s under its own name; give it one with --name", m.Path)
		}
		sources[file.Path] = m.Path
		if slices.ContainsFunc(m.Objects, func(key string) bool { _, runs := cli.ParseKey(key, kind.PodAndWorkloads); return runs }) {
			running = append(running, file)
		} else {
			config = append(config, file)
		}
	}
	return append(config, running...), nil
}

func reportProblems(cmd *cobra.Command, manifests []agent.ManifestFile) error {
	var errs []string
	for _, m := range manifests {
		for _, problem := range m.Errors {
			errs = append(errs, problem.String())
		}
		for _, problem := range m.Warnings {
			cmd.PrintErrln("warning:", problem)
		}
		if m.State == "Ignored" {
			cmd.PrintErrln("skipped:", escape.Line(m.Path))
		}
	}
	if len(errs) > 0 {
		return fmt.Errorf("%s\nNothing was changed", strings.Join(errs, "\n"))
	}
	return nil
}

// targetPath returns a file's path in the manifest folder.
func (o *applyOptions) targetPath(m agent.ManifestFile) string {
	if m.Path == "<stdin>" && len(m.Objects) > 0 {
		return strings.NewReplacer("/default/", "-", "/", "-").Replace(m.Objects[0]) + ".yaml"
	}
	for _, given := range o.paths {
		if below, err := filepath.Rel(given, m.Path); err == nil && below != "." && filepath.IsLocal(below) {
			return below
		}
	}
	return filepath.Base(m.Path)
}

func (o *applyOptions) apply(cmd *cobra.Command, files []apitypes.File) error {
	ctx, c := cmd.Context(), cli.Connect(cmd)
	if o.dryRun {
		_, err := showPlan(cmd, c, files)
		return err
	}
	folder, _, err := c.Manifests(ctx)
	if err != nil {
		return err
	}
	batch, err := install.Begin(folder, func() { cmd.PrintErrln("Waiting for another apply to end") })
	if err != nil {
		return err
	}
	defer batch.Close()
	changes, err := showPlan(cmd, c, files)
	if err != nil {
		return err
	}
	w, err := newWaiter(cmd, c, files, changes)
	for _, file := range files {
		if err == nil {
			err = batch.Stage(file.Path, file.Data)
		}
	}
	if err != nil {
		return err
	}

	ctx, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP) // so that --atomic can undo
	defer release()
	ctx, cancel := context.WithTimeoutCause(ctx, o.timeout, fmt.Errorf("not ready within %s", o.timeout))
	defer cancel()
	if err := batch.Commit(); err != nil {
		return err
	}
	if err = w.waitUntilLoaded(ctx); err == nil && o.wait {
		if !o.atomic {
			batch.Close() // the next apply may bring the fix that this one waits for
		}
		err = w.waitUntilReady(ctx)
	}
	if err == nil || !o.atomic {
		return err
	}
	if undoErr := batch.Undo(); undoErr != nil {
		return fmt.Errorf("%w\nThe previous files could not be put back: %w", err, undoErr)
	}
	return fmt.Errorf("%w\nThe previous files are back in place", err)
}

func showPlan(cmd *cobra.Command, c *client.Client, files []apitypes.File) ([]apitypes.Change, error) {
	changes, err := c.Plan(cmd.Context(), files)
	if err != nil {
		return nil, fmt.Errorf("%w\nNothing was changed", err)
	}
	var table output.Table
	table.Add("ACTION", "OBJECT", "FILE")
	for _, change := range changes {
		table.Add(string(change.Action), change.Object, change.File)
	}
	return changes, table.Flush(cmd.OutOrStdout())
}
