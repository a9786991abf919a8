package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/internal/escape"
)

// reloadTimeout is how long an agent may take to answer again after a join or a leave.
const reloadTimeout = time.Minute

func newJoinCommand() *cobra.Command {
	var request agent.JoinRequest
	var t target
	cmd := &cobra.Command{
		Use:   "join ADDRESS --token TOKEN --discovery-token-ca-cert-hash HASH",
		Short: "Make this machine a Node of a Kubernetes cluster",
		Long: `Make this machine a Node of a cluster. The arguments are those that
"kubeadm token create --print-join-command" prints. Needs root.

A running agent becomes a Node at once, and the pods of its files keep running.
Otherwise the next agent to start is one. A join that fails changes nothing.`,
		Example: "  sudo podherd join 192.0.2.10:6443 --token abcdef.0123456789abcdef --discovery-token-ca-cert-hash sha256:...",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Address, request.Note = args[0], func(note string) { cmd.PrintErrln(escape.Line(note)) }
			err := t.find(cmd)
			if err == nil {
				err = t.checkServices(cmd.Context())
			}
			if err == nil {
				request.NodeName, err = t.chooseName(request.NodeName)
			}
			if err == nil {
				err = t.join(cmd.Context(), request)
			}
			if err != nil {
				return err
			}
			return t.announceJoin(cmd)
		},
	}
	f := cmd.Flags()
	f.StringVar(&request.Token, "token", "", "bootstrap `token`")
	f.StringSliceVar(&request.CAHashes, "discovery-token-ca-cert-hash", nil, "`hash` of the cluster's CA, as sha256:HEX")
	f.StringVar(&request.NodeName, "node-name", "", "`name` of this node (default the agent's, or the host name)")
	f.DurationVar(&request.Timeout, "timeout", 2*time.Minute, "how long to wait for the cluster to approve the node")
	f.StringVar(&t.manifestDir, "manifests", "", "the manifest `folder` of an agent that is not running (default the service's)")
	t.addFlag(cmd)
	return cmd
}

// target is the agent that joins or leaves.
type target struct {
	agent.Link
	manifestDir string
	running     *client.Client // nil if it is not
}

func (t *target) addFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&t.StateDir, "state-dir", "", "the state `folder` of an agent that is not running (default the service's)")
}

// find asks the running agent for its settings, or else takes those of the service.
func (t *target) find(cmd *cobra.Command) error {
	c := cli.Connect(cmd)
	link, err := c.Link(cmd.Context(), false)
	if apierrors.IsNotFound(err) {
		return errors.New("the running agent is of an earlier release; restart it first, which stops no pod")
	} else if err == nil && (t.StateDir == "" || sameFolder(t.StateDir, link.StateDir)) {
		t.Link, t.running = *link, c
		return checkAccess(t.StateDir)
	}
	service, err := serviceConfig()
	if err != nil {
		return err
	}
	if t.StateDir == "" || sameFolder(t.StateDir, service.StateDir) {
		t.StateDir, t.manifestDir = service.StateDir, cmp.Or(t.manifestDir, service.ManifestDir)
		t.NodeName, t.NodeNameFixed, t.Kubeconfig = service.NodeName, service.NodeName != "", service.Kubeconfig
	}
	if agent.StateInUse(t.StateDir) {
		return fmt.Errorf("an agent is using %s, but does not answer; name its socket with --socket, or wait until it has started", t.StateDir)
	}
	return checkAccess(t.StateDir)
}

func sameFolder(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return filepath.Clean(a) == filepath.Clean(b) || errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// checkAccess fails before anything is asked of the cluster, if the result could not be saved.
func checkAccess(dir string) error {
	err := unix.Access(dir, unix.R_OK|unix.W_OK)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return checkAccess(parent)
	} else if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("permission denied on %s; run this command with sudo", dir)
	} else if err != nil {
		return fmt.Errorf("cannot write to %s: %w", dir, err)
	}
	return nil
}

// serviceConfig is the settings that the systemd unit gives its agent.
func serviceConfig() (agent.Config, error) {
	var o agentOptions
	service := &cobra.Command{}
	o.addFlags(service)
	cli.AddSocketFlag(service)
	service.SetOut(io.Discard)
	service.Flags().AddFlagSet(service.PersistentFlags())
	err := useServiceFlags(service)
	return o.config, err
}

func (t *target) chooseName(given string) (string, error) {
	switch {
	case t.Kubeconfig != "":
		return "", fmt.Errorf("this machine has already joined a cluster, through the kubeconfig %s\nFix: to join another, drop the agent's --kubeconfig, and run \"podherd leave\"", t.Kubeconfig)
	case t.NodeNameFixed && given != "" && given != t.NodeName:
		return "", fmt.Errorf("--node-name is %q here, but %q in the agent's flags; give both the same", given, t.NodeName)
	}
	return cmp.Or(given, t.NodeName), nil
}

func (t *target) checkServices(ctx context.Context) (err error) {
	var files []agent.ManifestFile
	if t.running != nil {
		_, files, err = t.running.Manifests(ctx)
	} else if _, missing := os.Stat(t.manifestDir); !errors.Is(missing, fs.ErrNotExist) {
		files, err = agent.Validate([]string{t.manifestDir}, nil)
	}
	var found []string
	for _, file := range files {
		for _, key := range file.Objects {
			if name, isService := strings.CutPrefix(key, "service/"); isService {
				found = append(found, fmt.Sprintf("%s defines Service %s", file.Path, name))
			}
		}
	}
	if len(found) > 0 {
		return fmt.Errorf("podherd's own Services are off on a Node of a cluster, and %s\nFix: take each Service out of its file, join, and create it with kubectl", strings.Join(found, ", and "))
	}
	return err
}

// join judges the cluster's settings by the service's flags, since no agent tells its own.
func (t *target) join(ctx context.Context, request agent.JoinRequest) error {
	cfg, err := serviceConfig()
	if err != nil {
		return err
	}
	cfg.StateDir = t.StateDir
	return agent.Join(ctx, cfg, request)
}

func (t *target) announceJoin(cmd *cobra.Command) error {
	if t.running == nil {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), `This machine has joined the cluster. No agent is running: it becomes a Node with "sudo systemctl start podherd" or "sudo podherd agent".`)
		return err
	}
	err := t.running.Reload(cmd.Context())
	if err == nil {
		err = t.await(cmd.Context(), func(now agent.Link) bool { return now.Server != "" && !now.Expires.Equal(t.Expires) })
	}
	if err != nil {
		return fmt.Errorf("this machine has joined the cluster, but its agent is not a Node yet: %w", err)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "This machine has joined the cluster at %s, as Node %q. \"podherd doctor\" checks the link.\n", escape.Line(t.Server), t.NodeName)
	return err
}

// await returns once the agent has reloaded, and keeps its new link.
func (t *target) await(ctx context.Context, done func(agent.Link) bool) error {
	for until := time.Now().Add(reloadTimeout); ; time.Sleep(50 * time.Millisecond) {
		now, err := t.running.Link(ctx, false)
		if err == nil && done(*now) {
			t.Link = *now
			return nil
		} else if time.Now().After(until) {
			return cmp.Or(err, errors.New(`the agent has not reloaded; see "journalctl -u podherd"`))
		}
	}
}
