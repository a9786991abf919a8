// Package apiserver is a small typed client of a Kubernetes API server. It knows
// only the kinds that a Node uses, because client-go's clientset costs 12 MB of
// memory in every process. All calls block. Read [Client] first, then [Resource].
package apiserver

import (
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// The limits on requests are the kubelet's.
const (
	requestsPerSecond = 50
	requestBurst      = 100
)

// Client sends all its requests over one HTTP/2 connection. It is safe for concurrent use.
type Client struct {
	rest       *rest.RESTClient
	connection *connection
	link       *linkRecorder
}

// New does not connect yet.
func New(credential *rest.Config) (*Client, error) {
	c := &Client{connection: newConnection(), link: &linkRecorder{failures: make(chan struct{}, 1)}}
	if err := c.Use(credential); err != nil {
		return nil, err
	}
	cfg := rest.CopyConfig(credential)
	cfg.GroupVersion, cfg.NegotiatedSerializer = &v1.SchemeGroupVersion, serializer.NewCodecFactory(newScheme()).WithoutConversion()
	cfg.ContentType, cfg.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	cfg.QPS, cfg.Burst, cfg.WarningHandler = requestsPerSecond, requestBurst, rest.NoWarnings{}
	var err error
	c.rest, err = rest.RESTClientForConfigAndClient(cfg, &http.Client{
		Transport: c.link.wrap(c.connection),
		// The transport would give the token to whichever host a redirect names.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	return c, err
}

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	for version, kinds := range map[schema.GroupVersion][]runtime.Object{
		v1.SchemeGroupVersion: {
			&v1.Pod{}, &v1.PodList{}, &v1.Node{}, &v1.NodeList{}, &v1.ConfigMap{}, &v1.ConfigMapList{}, &v1.Secret{}, &v1.SecretList{},
			&v1.Service{}, &v1.ServiceList{}, &v1.Event{}, &v1.PersistentVolumeClaim{}, &v1.PersistentVolume{}, &v1.ServiceAccount{},
		},
		authenticationv1.SchemeGroupVersion: {&authenticationv1.TokenRequest{}, &authenticationv1.TokenReview{}, &authenticationv1.SelfSubjectReview{}},
		authorizationv1.SchemeGroupVersion:  {&authorizationv1.SubjectAccessReview{}},
		certificatesv1.SchemeGroupVersion:   {&certificatesv1.CertificateSigningRequest{}, &certificatesv1.CertificateSigningRequestList{}},
		coordinationv1.SchemeGroupVersion:   {&coordinationv1.Lease{}},
		storagev1.SchemeGroupVersion:        {&storagev1.CSINode{}, &storagev1.CSIDriver{}, &storagev1.VolumeAttachment{}},
		nodev1.SchemeGroupVersion:           {&nodev1.RuntimeClass{}, &nodev1.RuntimeClassList{}},
	} {
		scheme.AddKnownTypes(version, kinds...)
		metav1.AddToGroupVersion(scheme, version)
	}
	return scheme
}

// Pods with an empty namespace are those of all namespaces, as for the other kinds.
func (c *Client) Pods(namespace string) Resource[*v1.Pod] {
	return resource[*v1.Pod](c, "/api/v1", namespace, "pods")
}

// Nodes are not in a namespace.
func (c *Client) Nodes() Resource[*v1.Node] { return resource[*v1.Node](c, "/api/v1", "", "nodes") }

// ConfigMaps may be read by a Node only by name.
func (c *Client) ConfigMaps(namespace string) Resource[*v1.ConfigMap] {
	return resource[*v1.ConfigMap](c, "/api/v1", namespace, "configmaps")
}

// Secrets may be read by a Node only by name.
func (c *Client) Secrets(namespace string) Resource[*v1.Secret] {
	return resource[*v1.Secret](c, "/api/v1", namespace, "secrets")
}

// Services are those of all namespaces.
func (c *Client) Services() Resource[*v1.Service] {
	return resource[*v1.Service](c, "/api/v1", "", "services")
}

// Events may only be created and patched by a Node.
func (c *Client) Events(namespace string) Resource[*v1.Event] {
	return resource[*v1.Event](c, "/api/v1", namespace, "events")
}

// Claims may only be got by a Node.
func (c *Client) Claims(namespace string) Resource[*v1.PersistentVolumeClaim] {
	return resource[*v1.PersistentVolumeClaim](c, "/api/v1", namespace, "persistentvolumeclaims")
}

// Volumes may only be got by a Node.
func (c *Client) Volumes() Resource[*v1.PersistentVolume] {
	return resource[*v1.PersistentVolume](c, "/api/v1", "", "persistentvolumes")
}

// ServiceAccounts may only be got by a Node.
func (c *Client) ServiceAccounts(namespace string) Resource[*v1.ServiceAccount] {
	return resource[*v1.ServiceAccount](c, "/api/v1", namespace, "serviceaccounts")
}

// Tokens are those of one service account. They can only be created.
func (c *Client) Tokens(namespace, account string) Resource[*authenticationv1.TokenRequest] {
	tokens := resource[*authenticationv1.TokenRequest](c, "/api/v1", namespace, "serviceaccounts").Subresource("token")
	tokens.parent = account
	return tokens
}

// TokenReviews can only be created.
func (c *Client) TokenReviews() Resource[*authenticationv1.TokenReview] {
	return resource[*authenticationv1.TokenReview](c, "/apis/authentication.k8s.io/v1", "", "tokenreviews")
}

// SelfReviews can only be created. They say who the client is.
func (c *Client) SelfReviews() Resource[*authenticationv1.SelfSubjectReview] {
	return resource[*authenticationv1.SelfSubjectReview](c, "/apis/authentication.k8s.io/v1", "", "selfsubjectreviews")
}

// AccessReviews can only be created.
func (c *Client) AccessReviews() Resource[*authorizationv1.SubjectAccessReview] {
	return resource[*authorizationv1.SubjectAccessReview](c, "/apis/authorization.k8s.io/v1", "", "subjectaccessreviews")
}

// SigningRequests are CertificateSigningRequests.
func (c *Client) SigningRequests() Resource[*certificatesv1.CertificateSigningRequest] {
	return resource[*certificatesv1.CertificateSigningRequest](c, "/apis/certificates.k8s.io/v1", "", "certificatesigningrequests")
}

// NodeLeases never wait behind other requests: a late one marks the Node as lost.
func (c *Client) NodeLeases() Resource[*coordinationv1.Lease] {
	leases := resource[*coordinationv1.Lease](c, "/apis/coordination.k8s.io/v1", v1.NamespaceNodeLease, "leases")
	leases.unthrottled = true
	return leases
}

// RuntimeClasses are not in a namespace.
func (c *Client) RuntimeClasses() Resource[*nodev1.RuntimeClass] {
	return resource[*nodev1.RuntimeClass](c, "/apis/node.k8s.io/v1", "", "runtimeclasses")
}
