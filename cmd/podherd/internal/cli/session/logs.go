package session

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/cli"
)

type logsOptions struct {
	v1.PodLogOptions
	namespace, sinceTime string
	tail                 int64
	since                time.Duration
}

func newLogsCommand() *cobra.Command {
	var o logsOptions
	cmd := &cobra.Command{
		Use:   "logs POD|TYPE/NAME [CONTAINER]",
		Short: "Print a container's output",
		Long:  "Print a container's output, as it was written. A pod that was removed recently can still be named.",
		Example: `  podherd logs web
  podherd logs web -c proxy -f --tail 20
  podherd logs deploy/web --previous`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ref, err := o.complete(args)
			if err != nil {
				return cli.UsageError(cmd, err)
			}
			c := cli.Connect(cmd)
			pod, err := choosePodForLogs(cmd, c, ref)
			if err != nil {
				return err
			}
			if o.Container == "" {
				o.Container = defaultContainer(cmd, pod)
			}
			return c.Logs(cmd.Context(), pod, &o.PodLogOptions, cmd.OutOrStdout())
		},
	}
	cli.AddNamespaceFlag(cmd, &o.namespace)
	f := cmd.Flags()
	f.StringVarP(&o.Container, "container", "c", "", "`name` of the container (default the pod's first app)")
	f.BoolVarP(&o.Follow, "follow", "f", false, "go on printing until this run of the container ends")
	f.BoolVarP(&o.Previous, "previous", "p", false, "print the run before the last restart")
	f.Int64Var(&o.tail, "tail", -1, "print only the last `lines`; -1 is all")
	f.DurationVar(&o.since, "since", 0, "print only what is newer than this, as in 30s or 2h")
	f.StringVar(&o.sinceTime, "since-time", "", "print only what came after this RFC 3339 `time`")
	f.BoolVar(&o.Timestamps, "timestamps", false, "begin each line with its time")
	return cmd
}

// complete checks the command line, fills in PodLogOptions and returns what is named.
func (o *logsOptions) complete(args []string) (cli.Ref, error) {
	switch {
	case len(args) == 0 || len(args) > 2:
		return cli.Ref{}, errors.New("name one pod, and at most one container")
	case len(args) == 2 && o.Container != "":
		return cli.Ref{}, errors.New("name the container once: with -c or after the pod")
	case o.tail < -1:
		return cli.Ref{}, fmt.Errorf("--tail must be -1 or more, not %d", o.tail)
	case o.since < 0:
		return cli.Ref{}, fmt.Errorf("--since must be positive, not %s", o.since)
	case o.since != 0 && o.sinceTime != "":
		return cli.Ref{}, errors.New("--since and --since-time exclude each other")
	}
	if len(args) == 2 {
		o.Container = args[1]
	}
	if o.tail >= 0 {
		o.TailLines = &o.tail
	}
	if o.since > 0 {
		o.SinceSeconds = new(int64(math.Ceil(o.since.Seconds())))
	}
	if o.sinceTime != "" {
		since, err := time.Parse(time.RFC3339, o.sinceTime)
		if err != nil {
			return cli.Ref{}, fmt.Errorf("--since-time must be a time such as 2006-01-02T15:04:05Z, not %q", o.sinceTime)
		}
		o.SinceTime = &metav1.Time{Time: since}
	}
	return parsePodOrOwner(o.namespace, args[0])
}
