package image

import (
	"bytes"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
)

// A Registry is an http.Handler that images can be pulled from. The zero value is empty.
type Registry struct {
	mu      sync.Mutex
	blobs   blobs
	tags    map[string]digest.Digest // by the path that asks for it
	lookups int
}

// Put adds an image, or moves its tag. The name is "host/repository:tag"; the host is ignored.
func (r *Registry) Put(image Image) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.blobs == nil {
		r.blobs, r.tags = blobs{}, map[string]digest.Digest{}
	}
	manifest, err := r.blobs.addImage(image)
	if err != nil {
		return err
	}
	_, name, _ := strings.Cut(image.Name, "/")
	repository, tag, _ := strings.Cut(name, ":")
	r.tags["/v2/"+repository+"/manifests/"+tag] = manifest.Digest
	return nil
}

// Lookups counts the requests for a tag so far, whether or not it was there.
func (r *Registry) Lookups() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lookups
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	sum, found, ok := r.find(req.URL.Path)
	if !ok {
		http.NotFound(w, req)
		return
	}
	w.Header().Set("Content-Type", found.mediaType)
	w.Header().Set("Docker-Content-Digest", sum.String())
	http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(found.data))
}

func (r *Registry) find(urlPath string) (digest.Digest, blob, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	sum, err := digest.Parse(path.Base(urlPath))
	if err != nil {
		r.lookups++
		sum = r.tags[urlPath]
	}
	found, ok := r.blobs[sum]
	return sum, found, ok
}
