//go:build root

package e2e

import (
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

// redisImage packs the machine's Redis and its libraries.
func redisImage(n *node.Node, name string) image.Image {
	var files []image.File
	added := map[string]bool{}
	for program, as := range map[string]string{"redis-cli": "redis-cli", "redis-check-rdb": "redis-server"} { // one program under two names
		path, err := exec.LookPath(program)
		n.Must(err)
		files = append(files, image.File{Path: "bin/" + as, Mode: 0o755, Data: []byte(n.ReadFile(path))})
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(n.Exec("ldd", path), -1) {
			if !added[library] {
				added[library] = true
				files = append(files, image.File{Path: library[1:], Mode: 0o755, Data: []byte(n.ReadFile(library))})
			}
		}
	}
	return n.Busybox().With(name, files...)
}

func TestTheShopExample(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		redis := redisImage(n, "docker.io/library/redis:7.2")
		n.AddImages(redis, redis.With("docker.io/library/redis:7.4"))
		n.Start()
		apply := func(text string) string {
			n.WriteFile("/tmp/shop.yaml", text)
			return n.CLI("apply", "-f", "/tmp/shop.yaml", "--wait")
		}
		visit := func() string {
			client := http.Client{Timeout: node.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
			answer, err := client.Get("http://localhost:30080/")
			n.Must(err)
			defer answer.Body.Close()
			text, err := io.ReadAll(answer.Body)
			n.Must(err)
			return string(text)
		}
		shop := n.ReadFile(node.Checkout + "/deploy/examples/shop.yaml")
		apply(shop)
		wantEqual(n, "the page", visit(), "Welcome, visitor 1\n")

		waitJob(n, strings.TrimPrefix(strings.Fields(n.CLI("run", "cronjob/backup"))[0], "job/"), batchv1.JobComplete)
		folder := regexp.MustCompile(`(?m)backups .* (/\S+)`).FindStringSubmatch(n.CLI("claims", "ls"))[1]
		dumps, err := filepath.Glob(folder + "/*.rdb")
		n.Must(err)
		wantMatch(n, n.Exec("redis-check-rdb", dumps...), "RDB looks OK", "2 keys read")

		shop = strings.NewReplacer("Welcome", "Hello", "redis:7.2\n        args", "redis:7.4\n        args").Replace(shop)
		wantMatch(n, apply(shop), `^replace +statefulset/default/db`, `^replace +deployment/default/web`, `^unchanged +job/default/stock`)
		wantEqual(n, "the page", visit(), "Hello, visitor 2\n")

		n.PowerCut()
		n.Start()
		apply(shop)
		wantEqual(n, "the page", visit(), "Hello, visitor 3\n")
		wantEqual(n, "the stock", n.CLI("exec", "db-0", "--", "redis-cli", "lrange", "stock", "0", "-1"), "apples\npears\nplums\n")
	})
}
