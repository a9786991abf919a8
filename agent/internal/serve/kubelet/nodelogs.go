package kubelet

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

// serveNodeLog serves a file or a listing. No link leads it out of the folder.
func (cfg Config) serveNodeLog(w http.ResponseWriter, r *http.Request) error {
	if r.URL.RawQuery != "" {
		return apierrors.NewBadRequest("/logs serves files, and takes no query")
	}
	name := path.Clean("./" + r.PathValue("path"))
	missing := apitypes.NotFound(fmt.Sprintf("there is no file %q within %s", name, cfg.NodeLogDir))
	root, err := os.OpenRoot(cfg.NodeLogDir)
	if err != nil {
		return missing
	}
	defer root.Close()
	if info, err := root.Stat(name); err != nil || !info.IsDir() && !info.Mode().IsRegular() { // opening a device can have effects
		return missing
	}
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return missing
	}
	defer file.Close()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch info, err := file.Stat(); {
	case err != nil:
		return err
	case info.IsDir():
		return listFolder(w, r, file)
	case !info.Mode().IsRegular():
		return missing
	}
	w.Header().Set("Content-Type", "text/plain") // whatever a container wrote, it is no web page
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}

// listFolder writes links, which is what clients of a kubelet parse.
func listFolder(w http.ResponseWriter, r *http.Request, folder *os.File) error {
	entries, err := folder.ReadDir(-1)
	if err != nil {
		return err
	}
	sorting.Sort(entries, func(a, b os.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	var parent string
	if !strings.HasSuffix(r.URL.Path, "/") {
		parent = path.Base(r.URL.Path) + "/"
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	fmt.Fprintln(w, "<pre>")
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() {
			name += "/"
		}
		link := url.URL{Path: parent + name}
		fmt.Fprintf(w, "<a href=\"%s\">%s</a>\n", html.EscapeString(link.String()), html.EscapeString(name))
	}
	fmt.Fprintln(w, "</pre>")
	return nil
}
