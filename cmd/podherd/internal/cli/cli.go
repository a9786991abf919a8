// Package cli holds what podherd's commands share: the agent's socket, common
// flags, naming an object ([Ref]), shell completion and exit codes. Only the
// functions that take a client block, on the agent.
//
// The commands are in the packages below, by purpose: inspect, change, session,
// image and node. To add one, write a function that returns its cobra.Command
// in the package that fits, add it to that package's Commands, and describe it
// and its flags in docs/reference/cli.md. node/drain.go is the shortest example.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"podherd/cmd/podherd/internal/client"
	"podherd/internal/escape"
)

// Where the agent's socket is.
const (
	SocketName    = "podherd.sock"
	SocketEnv     = "PODHERD_SOCKET"
	defaultSocket = "/run/podherd/" + SocketName
)

// AddSocketFlag gives --socket to root and every command below it.
func AddSocketFlag(root *cobra.Command) {
	root.PersistentFlags().String("socket", "", "`path` of the agent's socket (default $"+SocketEnv+", or "+defaultSocket+")")
}

// SocketPath returns the socket that the user chose, or else the fallback.
func SocketPath(cmd *cobra.Command, fallback string) string {
	return cmp.Or(cmd.Flag("socket").Value.String(), os.Getenv(SocketEnv), fallback)
}

// Connect returns a client of the agent that the user chose.
func Connect(cmd *cobra.Command) *client.Client {
	return connect(cmd, true)
}

// AddNamespaceFlag adds -n.
func AddNamespaceFlag(cmd *cobra.Command, namespace *string) {
	cmd.Flags().StringVarP(namespace, "namespace", "n", "default", "the `namespace` to look in")
}

// AddManifestNamespaceFlag adds -n to a command that reads manifests. Check it with [CheckNamespace].
func AddManifestNamespaceFlag(cmd *cobra.Command, namespace *string) {
	cmd.Flags().StringVarP(namespace, "namespace", "n", "default", "the `namespace` of the objects that name none")
}

// CheckNamespace fails for a value of -n that no namespace can have.
func CheckNamespace(cmd *cobra.Command, namespace string) error {
	if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return UsageErrorf(cmd, "--namespace must be at most 63 lower-case letters, digits and hyphens, not %q", namespace)
	}
	return nil
}

// OutputFlag is -o.
type OutputFlag struct {
	Format  string // empty for the command's usual output
	formats []string
}

// Add gives cmd the flag, which takes these formats.
func (o *OutputFlag) Add(cmd *cobra.Command, formats ...string) {
	o.formats = formats
	cmd.Flags().StringVarP(&o.Format, "output", "o", "", "`format`: "+o.choices())
}

// Check refuses a format that the command does not have.
func (o *OutputFlag) Check() error {
	if o.Format != "" && !slices.Contains(o.formats, o.Format) {
		return fmt.Errorf("--output must be %s, not %q", o.choices(), o.Format)
	}
	return nil
}

// IsDocument reports whether JSON or YAML is asked for.
func (o *OutputFlag) IsDocument() bool { return o.Format == "json" || o.Format == "yaml" }

func (o *OutputFlag) choices() string {
	last := len(o.formats) - 1
	if last == 0 {
		return o.formats[0]
	}
	return strings.Join(o.formats[:last], ", ") + " or " + o.formats[last]
}

// UsageError marks an error as one in the command line, and points to the help.
func UsageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nSee '%s --help'.", err, cmd.CommandPath()) //nolint:staticcheck // shown to the user as it is
}

// UsageErrorf is [UsageError] with a format.
func UsageErrorf(cmd *cobra.Command, format string, args ...any) error {
	return UsageError(cmd, fmt.Errorf(format, args...))
}

// ExitCode is an error that ends podherd with that code, and no message.
type ExitCode int

func (e ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// Execute runs the command line, prints its error, and returns the code to exit with.
func Execute(root *cobra.Command) int {
	ctx, disconnect := withRemote(context.Background())
	defer disconnect()
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	} else if code, ok := errors.AsType[ExitCode](err); ok {
		return int(code)
	}
	// cobra indents its suggestions with tabs, which would be escaped.
	root.PrintErrln("error:", strings.Join(escape.Lines(strings.ReplaceAll(err.Error(), "\n\t", "\n  ")), "\n"))
	return exitCodeOf(err)
}
