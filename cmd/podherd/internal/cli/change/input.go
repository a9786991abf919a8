package change

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/kind"
	"podherd/internal/apitypes"
	"podherd/internal/escape"
)

// stdinPath is how the verdict on standard input is labelled.
const stdinPath = "<stdin>"

// input is the manifests that a command is given.
type input struct {
	paths                      []string
	kustomize, name, namespace string
}

// source is a draft, and where the user would look for it.
type source struct {
	apitypes.Draft
	from string
}

func (in *input) addSourceFlags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&in.paths, "filename", "f", nil, "a `file`, a folder, or - for standard input; may be repeated")
	cmd.Flags().StringVarP(&in.kustomize, "kustomize", "k", "", "a `folder` to render with kustomize or kubectl")
}

func (in *input) addFlags(cmd *cobra.Command) {
	in.addSourceFlags(cmd)
	cmd.Flags().StringVar(&in.name, "name", "", "the one file's `path` in the manifest folder (default its own name, or for - that of its first object)")
	cli.AddManifestNamespaceFlag(cmd, &in.namespace)
}

func (in *input) check(cmd *cobra.Command) error {
	switch {
	case len(in.paths) == 0 && in.kustomize == "":
		return cli.UsageErrorf(cmd, `give -f a file, a folder, or "-" for standard input; or -k a folder`)
	case len(in.paths) > 0 && in.kustomize != "":
		return cli.UsageErrorf(cmd, "give either -f or -k")
	case in.name != "" && !apitypes.IsManifestPath(in.name):
		return cli.UsageErrorf(cmd, "--name must be a path within the manifest folder that ends in .yaml, .yml or .json, not %q", in.name)
	case holdsHooks(in.name):
		return cli.UsageErrorf(cmd, "--name must not be a manifest's name followed by %s, which is for the hooks that apply starts", apitypes.HooksSuffix)
	}
	return cli.CheckNamespace(cmd, in.namespace)
}

// drafts is read for input that is to be stored, so each file needs a name of its own.
func (in *input) drafts(cmd *cobra.Command) (drafts []apitypes.Draft, err error) {
	sources, err := in.read(cmd)
	if err != nil {
		return nil, err
	} else if in.name != "" && len(sources) > 1 {
		return nil, cli.UsageErrorf(cmd, "--name is for one file, and there are %d", len(sources))
	}
	taken := map[string]string{}
	for _, s := range sources {
		if other, found := taken[s.Path]; found {
			return nil, fmt.Errorf("%s and %s would both become %s", other, s.from, s.Path)
		} else if !apitypes.IsManifestPath(s.Path) {
			return nil, cli.UsageErrorf(cmd, "the agent would not load %s under its own name; give it one with --name", s.from)
		}
		taken[s.Path], drafts = s.from, append(drafts, s.Draft)
	}
	return drafts, nil
}

// read validates the input and names each file of it. Those that run nothing
// come first, so that no pod starts ahead of its configuration.
func (in *input) read(cmd *cobra.Command) ([]source, error) {
	if err := in.check(cmd); err != nil {
		return nil, err
	}
	paths, stream, label, err := in.open(cmd)
	if err != nil {
		return nil, err
	}
	var piped bytes.Buffer
	manifests, err := agent.ValidateWith(paths, io.TeeReader(stream, &piped), agent.ValidateOptions{Namespace: in.namespace})
	if err != nil {
		return nil, err
	}
	if err := refuseKustomizations(cmd, in.paths, manifests); err != nil {
		return nil, err
	}
	if err := reportProblems(cmd, manifests, label); err != nil {
		return nil, err
	}
	var config, running []source
	for _, m := range manifests {
		if m.State != apitypes.Accepted {
			continue
		}
		s := source{from: label, Draft: apitypes.Draft{
			File: apitypes.File{Path: in.targetPath(m), Data: piped.Bytes()}, Namespace: in.namespace, Origin: in.origin(m),
		}}
		if m.Path != stdinPath {
			s.from = m.Path
			if s.Data, err = os.ReadFile(m.Path); err != nil {
				return nil, err
			}
		}
		if slices.ContainsFunc(m.Objects, runs) {
			running = append(running, s)
		} else {
			config = append(config, s)
		}
	}
	if len(config)+len(running) == 0 {
		return nil, fmt.Errorf("there is no manifest to %s", cmd.Name())
	}
	return append(config, running...), nil
}

func runs(key string) bool {
	_, ok := cli.ParseKey(key, kind.PodAndWorkloads)
	return ok
}

// open returns the paths to read, and what "-" among them stands for: input that can be read only once.
func (in *input) open(cmd *cobra.Command) (paths []string, stream io.Reader, label string, err error) {
	if in.kustomize != "" {
		text, err := kustomize(cmd, in.kustomize)
		return []string{"-"}, bytes.NewReader(text), "<output of " + in.kustomize + ">", err
	}
	if info, err := os.Stat(in.paths[0]); err == nil && len(in.paths) == 1 && info.Mode()&fs.ModeNamedPipe != 0 {
		pipe, err := os.Open(in.paths[0]) // closed at the exit
		return []string{"-"}, pipe, in.paths[0], err
	}
	return in.paths, cmd.InOrStdin(), stdinPath, nil
}

// reportProblems also sets aside the files of started hooks, which a copy of a manifest folder has.
func reportProblems(cmd *cobra.Command, manifests []agent.ManifestFile, label string) error {
	labelled := func(problem agent.ManifestProblem) string {
		if problem.File == stdinPath {
			problem.File = label
		}
		return problem.String()
	}
	var errs []string
	for i, m := range manifests {
		if holdsHooks(m.Path) || m.State == apitypes.Ignored {
			manifests[i].State = apitypes.Ignored
			cmd.PrintErrln("skipped:", escape.Line(m.Path))
			continue
		}
		for _, problem := range m.Errors {
			errs = append(errs, labelled(problem))
		}
		for _, problem := range m.Warnings {
			cmd.PrintErrln("warning:", labelled(problem))
		}
		for _, problem := range m.Notes {
			if problem.Field == apitypes.HookField && strings.HasSuffix(problem.Message, apitypes.NeverRuns) {
				cmd.PrintErrln("note:", labelled(problem))
			}
		}
	}
	if len(errs) > 0 {
		return nothingChanged(errors.New(strings.Join(errs, "\n")))
	}
	return nil
}

func nothingChanged(err error) error { return fmt.Errorf("%w\nNothing was changed", err) }
