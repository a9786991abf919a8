package inspect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/output"
	"podherd/cmd/podherd/internal/why"
	"podherd/internal/apitypes"
)

// diagnosable are the kinds that "why" can be asked about.
var diagnosable = slices.Concat(kind.PodAndWorkloads, kind.Set{kind.Service, kind.Ingress})

func newWhyCommand() *cobra.Command {
	var namespace string
	var o cli.OutputFlag
	cmd := &cobra.Command{
		Use:   "why [POD|TYPE/NAME|FILE]",
		Short: "Say what is wrong, what shows it, and what to change",
		Long: `Say why a pod does not start, is not ready, restarts or is slow to stop, why a
Service or an Ingress does not answer, or why a file is not running: the cause,
the evidence, and the file and line to change.
A pod that was removed recently can still be named.

With no argument, list all that is wrong on the node, worst first, and exit with 1
if anything is. That covers all namespaces, unless -n names one.`,
		Example: `  podherd why
  podherd why web
  podherd why deploy/shop
  podherd why svc/shop
  podherd why ingress/shop
  podherd why /etc/podherd/manifests/web.yaml -o json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.Check(); err != nil {
				return cli.UsageError(cmd, err)
			}
			write := func(report why.Report) error {
				if o.Format == "json" {
					return output.Document(cmd.OutOrStdout(), o.Format, report)
				}
				return report.Text(cmd.OutOrStdout())
			}
			if len(args) == 0 {
				if !cmd.Flags().Changed("namespace") {
					namespace = ""
				}
				report, err := diagnoseNode(cmd.Context(), cli.Connect(cmd), namespace)
				if err == nil {
					err = write(report)
				}
				if err == nil && !report.Well {
					return cli.ExitCode(1)
				}
				return err
			}
			ref, err := cli.ParseRef(namespace, args, kind.Pod, diagnosable)
			if err != nil && len(args) != 1 {
				return cli.UsageError(cmd, err)
			}
			c := cli.Connect(cmd)
			var report why.Report
			if err == nil {
				report, err = Diagnose(cmd.Context(), c, ref)
			}
			if len(args) == 1 && (ref == cli.Ref{} || apierrors.IsNotFound(err)) {
				report, err = diagnosePath(cmd.Context(), c, args[0], ref, err)
			}
			if err != nil {
				return err
			}
			return write(report)
		},
	}
	cli.AddNamespaceFlag(cmd, &namespace)
	o.Add(cmd, "json")
	return cmd
}

// Diagnose explains a pod, a workload, a Service or an Ingress.
func Diagnose(ctx context.Context, c *client.Client, ref cli.Ref) (why.Report, error) {
	_, files, err := c.Manifests(ctx)
	if err != nil {
		return why.Report{}, err
	}
	report, err := diagnoseObject(ctx, c, ref, files)
	if err != nil || report.Well {
		return why.WithFile(report, files), err
	}
	if report.Source == apitypes.ClusterSource {
		link, err := checkLink(ctx, c)
		if err != nil {
			return report, err
		}
		report = why.WithLink(report, link)
	}
	nodes, err := client.List[v1.Node](ctx, c, client.Query{Kind: kind.Node})
	for _, node := range nodes {
		report = why.WithDisk(report, node, time.Now())
	}
	return why.WithFile(report, files), err
}

// diagnoseFile explains a file that the agent lists, and the pods, workloads and Services in it.
func diagnoseFile(ctx context.Context, c *client.Client, file agent.ManifestFile) (why.Report, error) {
	var parts []why.Report
	for _, key := range file.Objects {
		ref, known := cli.ParseKey(key, diagnosable)
		if !known {
			continue
		}
		part, err := diagnoseObject(ctx, c, ref, []agent.ManifestFile{file})
		if (ref.Kind == kind.Service || ref.Kind == kind.Ingress) && len(part.Parts) > 0 && slices.ContainsFunc(file.Objects, runsPods) {
			part.Parts = nil // they are most likely the file's own, which are told beside it
		}
		if apierrors.IsNotFound(err) {
			part = why.NotYetCreated(ref.String())
		} else if err != nil {
			return why.Report{}, err
		}
		parts = append(parts, part)
	}
	return why.File(file, parts), nil
}

func runsPods(key string) bool {
	_, runs := cli.ParseKey(key, kind.PodAndWorkloads)
	return runs
}

// diagnosePath is for a word that names no object: it may be a file, or a pod whose file was refused.
func diagnosePath(ctx context.Context, c *client.Client, path string, ref cli.Ref, notFound error) (why.Report, error) {
	folder, files, err := c.Manifests(ctx)
	if err != nil {
		return why.Report{}, err
	}
	info, statErr := os.Stat(path)
	host, isRemote := c.Host()
	matches := []func(agent.ManifestFile) bool{
		func(f agent.ManifestFile) bool {
			listed, err := os.Stat(filepath.Join(folder, f.Path))
			return !isRemote && statErr == nil && err == nil && os.SameFile(info, listed)
		},
		func(f agent.ManifestFile) bool {
			return f.Path == filepath.Clean(path) || filepath.Join(folder, f.Path) == filepath.Clean(path)
		},
		func(f agent.ManifestFile) bool { return slices.Contains(f.Refused, ref.Key()) },
		func(f agent.ManifestFile) bool { return f.Unsaved != "" && slices.Contains(f.Objects, ref.Key()) },
	}
	for _, match := range matches {
		if i := slices.IndexFunc(files, match); i >= 0 {
			report, err := diagnoseFile(ctx, c, files[i])
			report.Subject = filepath.Join(folder, files[i].Path) // the full path, as the working directory may have a file of that name too
			return report, err
		}
	}
	if isRemote {
		folder = host.String() + ":" + folder
	}
	if statErr == nil && info.Mode().IsRegular() {
		manifests, err := agent.Validate([]string{path}, nil)
		if err != nil || len(manifests) == 0 {
			return why.Report{}, errors.Join(err, notFound)
		}
		return why.UnlistedFile(manifests[0], folder), nil
	}
	if ref == (cli.Ref{}) || strings.Contains(path, ".") {
		return why.Report{}, fmt.Errorf("%q is no pod, workload or file here, and no file in %s; see \"podherd get pods -A\" and \"podherd get manifests\"", path, folder)
	}
	return why.Report{}, notFound
}

// diagnoseObject fetches what package why needs. files are those that the agent lists.
func diagnoseObject(ctx context.Context, c *client.Client, ref cli.Ref, files []agent.ManifestFile) (why.Report, error) {
	if ref.Kind == kind.Service {
		return diagnoseService(ctx, c, ref)
	}
	if ref.Kind == kind.Ingress {
		return diagnoseIngress(ctx, c, ref)
	}
	histories, err := historiesOf(ctx, c, ref, false)
	if err != nil {
		return why.Report{}, err
	}
	if ref.Kind == kind.Pod {
		previous, err := c.History(ctx, ref.Namespace, ref.Name, true)
		if apierrors.IsNotFound(err) {
			return why.Pod(histories[0], nil, time.Now()), nil
		} else if err != nil {
			return why.Report{}, err
		}
		return why.Pod(histories[0], previous, time.Now()), nil
	}
	object, err := cli.Get[why.Object](ctx, c, ref)
	if apierrors.IsNotFound(err) {
		return why.GoneWorkload(ref.String(), histories, time.Now()), nil
	} else if err != nil {
		return why.Report{}, err
	}
	events, err := c.Events(ctx, object)
	return why.Workload(*object, events, histories, files, time.Now()), err
}
