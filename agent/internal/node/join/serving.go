package join

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/keyutil"

	"podherd/agent/internal/state"
)

const addressPeriod = time.Second

// serving keeps a certificate from the cluster for port 10250.
type serving struct {
	link    *Link
	current atomic.Pointer[tls.Certificate]
	problem atomic.Pointer[problem]
	// These belong to run.
	damage  error // of the saved certificate
	otherCA bool  // the cluster had another CA when it issued that
	logged  []string
}

func openServing(l *Link) *serving {
	s := &serving{link: l}
	both, err := os.ReadFile(l.cfg.Store.ServingPath())
	if err == nil {
		err = s.use(both)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.damage = fmt.Errorf("read %s: %w", l.cfg.Store.ServingPath(), err)
	}
	return s
}

// heading begins the file. The certificate does not say which cluster it is from, since its signer may have a CA of its own.
func (s *serving) heading() []byte {
	return fmt.Appendf(nil, "Cluster CA: %x\n", sha256.Sum256([]byte(s.link.Membership.CA)))
}

func (s *serving) use(both []byte) error {
	pair, err := tls.X509KeyPair(both, both)
	if err == nil {
		s.current.Store(&pair)
		s.damage, s.otherCA = nil, !bytes.HasPrefix(both, s.heading())
	}
	return err
}

// ServingCertificate is nil unless the cluster has issued one that has not expired.
func (l *Link) ServingCertificate() *tls.Certificate {
	if l.serving == nil {
		return nil
	} else if c := l.serving.current.Load(); c != nil && time.Now().Before(c.Leaf.NotAfter) {
		return c
	}
	return nil
}

func (s *serving) check() *problem {
	if s == nil {
		return nil
	}
	return s.problem.Load()
}

// hostsOf is sorted, and spells each IP address as a certificate does.
func hostsOf(addresses []v1.NodeAddress) (hosts []string) {
	for _, a := range addresses {
		if ip := net.ParseIP(a.Address); ip != nil {
			hosts = append(hosts, ip.String())
		} else if a.Address != "" {
			hosts = append(hosts, a.Address)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// isDue reports whether a certificate is late in its life, or is for other hosts.
func isDue(c *x509.Certificate, hosts []string, now time.Time) bool {
	named := slices.Clone(c.DNSNames)
	for _, ip := range c.IPAddresses {
		named = append(named, ip.String())
	}
	slices.Sort(named)
	return !now.Before(renewalTime(c)) || !slices.Equal(named, hosts)
}

func (s *serving) hosts() []string { return hostsOf(s.link.cfg.Addresses()) }

func (s *serving) run(ctx context.Context) {
	if s.damage != nil {
		s.link.cfg.Logger.Warn("asking for a new serving certificate", "reason", s.damage)
	}
	tries := 0 // also counts successes, in case the signer's certificates are due at once
	for pause := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		hosts, c := s.hosts(), s.current.Load()
		if pause = addressPeriod; len(hosts) == 0 {
			continue
		} else if c != nil && !s.otherCA && !isDue(c.Leaf, hosts, time.Now()) {
			s.problem.Store(nil)
			tries, pause = 0, rereadPeriod
			continue
		}
		switch err := s.renewWhileCurrent(ctx, hosts); {
		case errors.Is(err, context.Canceled):
			continue
		case err != nil:
			cause, _, _ := strings.Cut(err.Error(), "\nFix: ")
			s.report("ServingCertificateFailed", cause, `the agent tries again; after a denial, once the request is gone ("kubectl delete csr")`)
		}
		tries, pause = tries+1, rereadPeriod<<min(tries, 6)
	}
}

// renewWhileCurrent gives up with [context.Canceled] when the Node's addresses change.
func (s *serving) renewWhileCurrent(ctx context.Context, hosts []string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := make(chan error)
	go func() { result <- s.renew(ctx, hosts) }()
	for {
		select {
		case err := <-result:
			return err
		case <-time.After(addressPeriod):
			if !slices.Equal(s.hosts(), hosts) {
				cancel()
			}
		}
	}
}

// renew names its request after the saved key and the hosts, so that each try, and each later agent, waits for the same one.
func (s *serving) renew(ctx context.Context, hosts []string) error {
	l, store := s.link, s.link.cfg.Store
	key, err := s.nextKey()
	if err != nil {
		return err
	}
	request, err := newRequest(key, l.Membership.NodeName, certificatesv1.KubeletServingSignerName, certificatesv1.UsageServerAuth, hosts)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(fmt.Append(nil, key, l.Membership.NodeName, hosts))
	request.Name = fmt.Sprintf("csr-%x", sum[:6])
	if _, err := l.Client.SigningRequests().Create(ctx, request); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("ask for one: %w", err)
	}
	s.report("ServingCertificatePending", "the request "+request.Name+" waits for approval",
		fmt.Sprintf(`run "kubectl certificate approve %s"; if it is approved already, see that kube-controller-manager runs`, request.Name))
	certificate, err := awaitCertificate(ctx, l.Client, request.Name)
	if err != nil {
		return err
	}
	both, err := withKey(slices.Concat(s.heading(), certificate), key, request.Name)
	if err != nil { // only another key gets another answer
		return errors.Join(err, state.Remove(store.NextServingKeyPath()))
	} else if err := errors.Join(s.use(both), state.Write(store.ServingPath(), both)); err != nil {
		l.cfg.Logger.Warn("cannot save the serving certificate; the agent's next start asks for it again", "reason", err)
	}
	s.problem.Store(nil)
	l.cfg.Logger.Info("using a new serving certificate", "hosts", hosts)
	return state.Remove(store.NextServingKeyPath())
}

// nextKey replaces a key that is missing or damaged.
func (s *serving) nextKey() ([]byte, error) {
	path := s.link.cfg.Store.NextServingKeyPath()
	key, err := os.ReadFile(path)
	if err == nil {
		_, err = keyutil.ParsePrivateKeyPEM(key)
	}
	if err == nil {
		return key, nil
	} else if !errors.Is(err, fs.ErrNotExist) {
		s.link.cfg.Logger.Warn("replacing the key of the request for a serving certificate", "file", path, "reason", err)
	}
	if key, err = keyutil.MakeEllipticPrivateKeyPEM(); err != nil {
		return nil, err
	}
	return key, state.Write(path, key)
}

// report logs each reason once, until a certificate arrives.
func (s *serving) report(reason, cause, fix string) {
	need := "port 10250 has only a self-signed certificate"
	if c := s.link.ServingCertificate(); c != nil {
		need = "the certificate of port 10250, valid until " + c.Leaf.NotAfter.UTC().Format(time.RFC3339) + ", needs renewal"
	} else if s.damage != nil {
		need += " (" + s.damage.Error() + ")"
	}
	p := &problem{Reason: reason, Cause: need + ": " + cause, Fix: fix}
	if s.problem.Swap(p) == nil {
		s.logged = nil
	}
	if !slices.Contains(s.logged, reason) {
		s.logged = append(s.logged, reason)
		s.link.cfg.Logger.Warn("the node has no new serving certificate yet", "reason", p)
	}
}
