// Package join gets this machine a Node's credential from a kubeadm cluster,
// with a bootstrap token. Its calls block on the network. Read [Join] first.
package join

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"podherd/agent/internal/state/membership"
	"podherd/internal/apiserver"
)

// Request is what "kubeadm token create --print-join-command" prints, and the node's name.
type Request struct {
	Address  string // HOST:PORT
	Token    string
	CAHashes []string // each as sha256:HEX
	NodeName string
}

// Join returns what the node must store: its membership, and its certificate and key in PEM.
func Join(ctx context.Context, r Request) (m membership.Membership, client []byte, err error) {
	if m, err = discover(ctx, r); err != nil {
		return m, nil, err
	}
	bootstrap, err := apiserver.New(&rest.Config{Host: m.Server, BearerToken: r.Token, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(m.CA)}})
	if err != nil {
		return m, nil, err
	}
	settings, err := bootstrap.ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kubelet-config")
	if err != nil {
		return m, nil, fmt.Errorf("read the cluster's kubelet-config: %w", err)
	}
	m.NodeName, m.KubeletConfig = r.NodeName, settings.Data["kubelet"]
	client, err = requestCertificate(ctx, bootstrap, r.NodeName)
	return m, client, err
}
