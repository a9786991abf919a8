package image

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// Push uploads an image, or an index of several, and returns its digest.
// repository is a URL such as https://user:password@host/v2/shop/web.
func Push(client *http.Client, repository, tag string, images ...Image) (digest.Digest, error) {
	store := blobs{}
	index := oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageIndex}
	for _, image := range images {
		manifest, err := store.addImage(image)
		if err != nil {
			return "", err
		}
		manifest.Platform = cmp.Or(image.ListedAs, new(image.platform()))
		index.Manifests = append(index.Manifests, manifest)
	}
	for sum, b := range store {
		if b.mediaType != oci.MediaTypeImageManifest {
			if err := upload(client, repository, sum, b.data); err != nil {
				return "", err
			}
		}
	}
	for _, manifest := range index.Manifests {
		if _, err := send(client, http.MethodPut, repository+"/manifests/"+manifest.Digest.String(), store[manifest.Digest]); err != nil {
			return "", err
		}
	}
	top := index.Manifests[0]
	if len(images) > 1 {
		data, err := json.Marshal(index)
		if err != nil {
			return "", err
		}
		top = store.add(oci.MediaTypeImageIndex, data)
	}
	_, err := send(client, http.MethodPut, repository+"/manifests/"+tag, store[top.Digest])
	return top.Digest, err
}

func upload(client *http.Client, repository string, sum digest.Digest, data []byte) error {
	next, err := send(client, http.MethodPost, repository+"/blobs/uploads/", blob{})
	if err == nil {
		_, err = send(client, http.MethodPut, next+"&digest="+sum.String(), blob{"application/octet-stream", data})
	}
	return err
}

// send returns the location that the answer points to, if any.
func send(client *http.Client, method, address string, body blob) (string, error) {
	req, err := http.NewRequestWithContext(context.Background(), method, address, bytes.NewReader(body.data))
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", body.mediaType)
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		text, _ := io.ReadAll(resp.Body)
		return "", fmt.Errorf("%s %s: %s: %s", method, req.URL.Path, resp.Status, text)
	}
	next, err := req.URL.Parse(resp.Header.Get("Location"))
	if err != nil {
		return "", err
	}
	next.User = req.URL.User
	return next.String(), nil
}

// WriteDockerArchive writes an image in the layout of "docker save", which has no OCI index.
func WriteDockerArchive(path string, image Image) error {
	store := blobs{}
	top, err := store.addImage(image)
	if err != nil {
		return err
	}
	var manifest oci.Manifest
	if err := json.Unmarshal(store[top.Digest].data, &manifest); err != nil {
		return err
	}
	archive, err := pack([]File{
		{Path: "config.json", Mode: 0o644, Data: store[manifest.Config.Digest].data},
		{Path: "1/layer.tar", Mode: 0o644, Data: store[manifest.Layers[0].Digest].data},
		{Path: "manifest.json", Mode: 0o644, Data: fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["1/layer.tar"]}]`, image.Name)},
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, archive, 0o644)
}
