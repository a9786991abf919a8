package session

import (
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
)

type sessionOptions struct {
	client.Session
	namespace  string
	stdin, tty bool
}

func newExecCommand() *cobra.Command {
	var o sessionOptions
	cmd := &cobra.Command{
		Use:   "exec POD|TYPE/NAME [-c CONTAINER] -- COMMAND [ARG...]",
		Short: "Run a command in a container",
		Long:  "Run a command in a running container, and exit with its code. If podherd is interrupted, the command is killed.",
		Example: `  podherd exec web -- cat /etc/resolv.conf
  podherd exec -it web -c proxy -- sh
  podherd exec -i db -- psql <dump.sql`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ref, err := o.parse(cmd, args)
			if err == nil && len(o.Command) == 0 {
				err = errors.New("give a command after --")
			}
			if err != nil {
				return cli.UsageError(cmd, err)
			}
			return o.run(cmd, ref)
		},
	}
	o.addFlags(cmd, "`name` of the container (default the pod's first app)")
	return cmd
}

func newDebugCommand() *cobra.Command {
	var o sessionOptions
	cmd := &cobra.Command{
		Use:   "debug POD|TYPE/NAME --image IMAGE [-- COMMAND [ARG...]]",
		Short: "Open a shell with a pod's network and volumes",
		Long: `Open a shell, or run a command, in a throwaway container that has the pod's
network and volumes. The pod's own containers need no shell, and need not run.

Volumes are where the pod's container has them; the others are under /volumes.
With no command, this runs sh with -i, and with -t on a terminal.`,
		Example: `  podherd debug web --image busybox
  podherd debug web --image busybox -- wget -qO- localhost:8080
  podherd debug -i db --image busybox -- tar -xf - -C /data <backup.tar`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ref, err := o.parse(cmd, args)
			if err == nil && o.Image == "" {
				err = errors.New("say which image to run, as in --image busybox")
			}
			if err != nil {
				return cli.UsageError(cmd, err)
			}
			if len(o.Command) == 0 {
				o.Command = []string{"sh"}
				o.stdin = o.stdin || !cmd.Flags().Changed("stdin")
				o.tty = o.tty || !cmd.Flags().Changed("tty") && term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
			}
			return o.run(cmd, ref)
		},
	}
	cmd.Flags().StringVar(&o.Image, "image", "", "the `image` to run; it is pulled if the node lacks it")
	o.addFlags(cmd, "`name` of the container whose mounts are copied (default the pod's first app)")
	return cmd
}

func (o *sessionOptions) addFlags(cmd *cobra.Command, container string) {
	cli.AddNamespaceFlag(cmd, &o.namespace)
	f := cmd.Flags()
	f.StringVarP(&o.Container, "container", "c", "", container)
	f.BoolVarP(&o.stdin, "stdin", "i", false, "pass standard input to the command")
	f.BoolVarP(&o.tty, "tty", "t", false, "give the command a terminal")
}

// parse takes the command from after "--", and returns the pod or workload.
func (o *sessionOptions) parse(cmd *cobra.Command, args []string) (cli.Ref, error) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		args, o.Command = args[:dash], args[dash:]
	}
	if len(args) != 1 {
		return cli.Ref{}, errors.New("name one pod, and put the command after --")
	}
	return parsePodOrOwner(o.namespace, args[0])
}

func (o *sessionOptions) run(cmd *cobra.Command, ref cli.Ref) error {
	c := cli.Connect(cmd)
	pod, err := choosePod(cmd, c, ref)
	if err != nil {
		return err
	}
	if o.Container == "" {
		o.Container = defaultContainer(cmd, pod)
	}
	o.Stdout, o.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
	if o.stdin {
		o.Stdin = os.Stdin
	}
	switch {
	case !o.tty:
	case !o.stdin || !term.IsTerminal(int(os.Stdin.Fd())):
		cmd.PrintErrln("Going on without a terminal: -t needs -i, and a terminal as standard input")
	default:
		var restore func()
		if o.Sizes, restore, err = makeTerminalRaw(int(os.Stdin.Fd())); err != nil {
			return err
		}
		defer restore()
	}
	code, err := c.Exec(cmd.Context(), pod, o.Session)
	if err == nil && code != 0 {
		return cli.ExitCode(code)
	}
	return err
}
