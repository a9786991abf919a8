// Package join gets this machine a Node's credential from a kubeadm cluster, keeps it
// fresh, and says what is wrong between the two. Its calls block on the network.
// Read [Join] first, then [Link].
package join

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"podherd/agent/internal/state/membership"
	"podherd/internal/apiserver"
)

const newInvitation = `"kubeadm token create --print-join-command" on the control plane prints the arguments to use`

// Request is what "kubeadm token create --print-join-command" prints, and the node's name.
type Request struct {
	Address  string // HOST:PORT
	Token    string
	CAHashes []string // each as sha256:HEX
	NodeName string
	// Timeout bounds the wait for the node's certificate.
	Timeout time.Duration
	// Note is told what the user should know meanwhile.
	Note func(string)
}

// check never quotes what was given as the token or the address, since either may be the token.
func (r Request) check() error {
	_, port, _ := net.SplitHostPort(r.Address)
	_, portErr := strconv.ParseUint(port, 10, 16)
	switch {
	case portErr != nil || strings.ContainsAny(r.Address, "/@?#") || strings.HasPrefix(r.Address, ":"):
		return errors.New("the API server's address must be HOST:PORT, as in 192.0.2.10:6443")
	case !regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`).MatchString(r.Token):
		return errors.New("--token must be 6 lower-case letters or digits, a dot, and 16 more\nFix: " + newInvitation)
	case len(r.CAHashes) == 0:
		return errors.New("--discovery-token-ca-cert-hash is missing; without it, anyone who has seen the token could pose as the cluster\nFix: " + newInvitation)
	case slices.ContainsFunc(r.CAHashes, func(hash string) bool { return !regexp.MustCompile(`^(?i)sha256:[0-9a-f]{64}$`).MatchString(hash) }):
		return errors.New(`--discovery-token-ca-cert-hash must be "sha256:" and 64 hexadecimal digits`)
	case len(validation.IsDNS1123Subdomain(r.NodeName)) > 0 || len(validation.IsValidLabelValue(r.NodeName)) > 0:
		return fmt.Errorf("%q cannot name a Node; give --node-name a lower-case DNS name of up to 63 characters", r.NodeName)
	case r.Timeout <= 0:
		return errors.New("--timeout must be more than 0")
	}
	return nil
}

// Join saves a membership and its credential, or else changes nothing on this machine.
// A node that has joined may do so again only to replace a certificate that has expired, or files that are damaged.
func Join(ctx context.Context, store membership.Store, r Request, usable func(membership.Settings) error) error {
	if err := r.check(); err != nil {
		return err
	}
	former, damage := loadMembership(store)
	if former == nil && damage != nil {
		return damage
	} else if former != nil && damage == nil && (former.NodeName != r.NodeName || !hasExpired(store, former)) {
		return alreadyJoined(former)
	}
	m, err := discover(ctx, r)
	if err != nil {
		return err
	} else if former != nil && former.CA != "" && former.CA != m.CA {
		return alreadyJoined(former)
	}
	bootstrap, err := apiserver.New(&rest.Config{Host: m.Server, BearerToken: r.Token, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(m.CA)}})
	if err != nil {
		return err
	}
	defer bootstrap.Close()
	if err := checkNameIsFree(ctx, bootstrap, m.Server, r.NodeName, former != nil); err != nil {
		return err
	}
	if m.KubeletConfig, err = kubeletConfig(ctx, bootstrap, usable); apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		r.Note("The cluster offers no kubelet-config. Give the agent --kubelet-config, or pods will not find the cluster's DNS.")
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	client, err := requestCertificate(ctx, bootstrap, r.NodeName, r.Note)
	if err != nil {
		return err
	}
	m.NodeName = r.NodeName
	if err = store.Save(m, client); err != nil && former == nil { // the key may have been written
		err = errors.Join(err, store.Erase())
	}
	return err
}

func alreadyJoined(m *membership.Membership) error {
	return fmt.Errorf("this machine has already joined the cluster at %s, as Node %q\nFix: to join again, or another cluster, run \"podherd leave\" first", m.Server, m.NodeName)
}

func hasExpired(store membership.Store, m *membership.Membership) bool {
	if m.Kubeconfig != "" {
		return false
	}
	c, err := joinedCredential(store, m)
	return err != nil || time.Now().After(c.certificate.NotAfter) // one that is lost or damaged is as useless
}

// checkNameIsFree lets a Node that is not Ready be taken over, as kubeadm does.
// A machine that joins again need not wait until the cluster has noticed that it is cut off.
func checkNameIsFree(ctx context.Context, bootstrap *apiserver.Client, server, name string, again bool) error {
	switch node, err := bootstrap.Nodes().Get(ctx, name); {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		return nil
	case apierrors.IsUnauthorized(err):
		return errors.New("the cluster does not accept the token: it has expired, or is not for authentication\nFix: " + newInvitation)
	case err != nil:
		return explain(server, err)
	case again && isThisBoot(node.Status.NodeInfo.BootID):
		return nil
	case slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue }):
		return fmt.Errorf("the name %q is in use: the cluster has a Node of that name, which is Ready\nFix: choose another with --node-name, or run \"kubectl delete node %s\" if that Node is gone", name, name)
	}
	return nil
}

func isThisBoot(id string) bool {
	own, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return err == nil && strings.TrimSpace(string(own)) == id
}

// kubeletConfig returns the cluster's KubeletConfiguration, if an agent could start with it.
func kubeletConfig(ctx context.Context, client *apiserver.Client, usable func(membership.Settings) error) (string, error) {
	stored, err := client.ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kubelet-config")
	if err != nil {
		return "", fmt.Errorf("get the cluster's kubelet-config: %w", err)
	}
	m := membership.Membership{KubeletConfig: stored.Data["kubelet"]}
	settings, err := m.Settings()
	if err != nil {
		return "", err
	} else if err := usable(settings); err != nil {
		return "", fmt.Errorf("the cluster's kubelet-config cannot be used: %w", err)
	}
	return m.KubeletConfig, nil
}
