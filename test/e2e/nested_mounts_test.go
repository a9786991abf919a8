//go:build root

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/test/internal/image"
	"podherd/test/internal/node"
)

// Each of these volumes has the files a, b, conf/a and conf/b.
const (
	nestedItems = `[{key: a, path: a}, {key: b, path: b}, {key: a, path: conf/a}, {key: b, path: conf/b}]`
	nestedField = `fieldRef: {fieldPath: "metadata.labels['a']"}`
	nestedInner = `{name: folder, configMap: {name: inner}}, {name: file, secret: {secretName: inner}}, {name: scratch, emptyDir: {}}`
)

var (
	editedVolumes = map[string]string{
		"map":       `configMap: {name: outer, items: ` + nestedItems + `}`,
		"secret":    `secret: {secretName: outer, items: ` + nestedItems + `}`,
		"projected": `projected: {sources: [{configMap: {name: outer, items: ` + nestedItems + `}}]}`,
		"downward": `downwardAPI: {items: [{path: a, ` + nestedField + `}, {path: b, ` + nestedField + `},
			{path: conf/a, ` + nestedField + `}, {path: conf/b, ` + nestedField + `}]}`,
	}
	plainVolumes = map[string]string{
		"empty": `emptyDir: {}`, "claim": `persistentVolumeClaim: {claimName: outer}`,
		"host": `hostPath: {path: /var/lib/outer}`, "image": `image: {reference: "outer:1"}`,
	}
)

// nesting is one container's mounts, and the files that it should find through them.
type nesting struct {
	mounts []v1.VolumeMount
	// want has each file's text. In it, NOW stands for the latest edit, and START for the last before the container's start.
	want map[string]string
}

// add mounts a volume or its subPath, with a file or a folder at each kind of place inside it.
func (g *nesting) add(volume, subPath, text string) {
	places := []string{"new", "new/er/still", "a", "a/below", "conf", "conf/a", "conf/new"}
	if subPath != "" {
		places = []string{"new/er", "a"}
	}
	for _, place := range places {
		for _, inner := range []string{"file", "folder"} {
			at := fmt.Sprintf("/m/%s%d", volume, len(g.mounts))
			outer := v1.VolumeMount{Name: volume, MountPath: at, SubPath: subPath, ReadOnly: true}
			if g.want[at+"/b"] = text; subPath == "" && place != "conf" {
				g.want[at+"/conf/b"] = text
			}
			if inner == "file" {
				g.mounts = append(g.mounts, v1.VolumeMount{Name: inner, MountPath: at + "/" + place, SubPathExpr: "$(KEY)"}, outer)
				g.want[at+"/"+place] = "fileSTART"
				continue
			}
			g.mounts = append(g.mounts, outer, v1.VolumeMount{Name: "file", MountPath: at + "/" + place + "/y", SubPath: "x"}, v1.VolumeMount{Name: inner, MountPath: at + "/" + place})
			g.want[at+"/"+place+"/x"], g.want[at+"/"+place+"/y"] = "folderNOW", "fileSTART"
		}
	}
}

func (g *nesting) container(name string) part {
	return app(name, `trap 'exit 0' TERM; say start; . idle`, env("KEY", "x"), func(c *v1.Container) { c.VolumeMounts = g.mounts })
}

// wait reads all files through exec, until each has what it should.
func (g *nesting) wait(n *node.Node, pod, container, start, now string) {
	n.Helper()
	argv, want := []string{"exec", pod, "-c", container, "--", "grep", "-H", ""}, ""
	for file, text := range g.want {
		argv, want = append(argv, file), want+file+":"+strings.NewReplacer("START", start, "NOW", now).Replace(text)+"\n"
	}
	var missing []string
	defer func() {
		if len(missing) > 0 {
			n.Errorf("%s/%s lacks %q", pod, container, missing)
		}
	}()
	n.Wait("the files of "+container, func() bool {
		got, _ := n.Try(node.Podherd, argv...)
		missing = slices.DeleteFunc(strings.Fields(want), func(line string) bool { return slices.Contains(strings.Fields(got), line) })
		return len(missing) == 0
	})
}

func putNestedObjects(n *node.Node, edit string) {
	n.Helper()
	putObject(n, "ConfigMap", "outer", fmt.Sprintf("data: {a: %q, b: %[1]q}", edit))
	putObject(n, "Secret", "outer", fmt.Sprintf("stringData: {a: %q, b: %[1]q}", edit))
	putObject(n, "Secret", "inner", "stringData: {x: file"+edit+"}")
	putObject(n, "ConfigMap", "inner", "data: {x: folder"+edit+", 'y': hidden}")
}

func TestNestedMounts(t *testing.T) {
	node.RunBare(t, func(n *node.Node) {
		var files []image.File
		for _, name := range []string{"a", "b", "conf/a", "conf/b"} {
			files = append(files, image.File{Path: name, Mode: 0o644, Data: []byte("plain")})
			n.WriteFile("/var/lib/outer/"+name, "plain")
		}
		n.AddImages(n.Busybox().With("docker.io/library/outer:1", append([]image.File{{Path: "conf/", Mode: 0o755}}, files...)...))
		linked := n.Busybox().With("docker.io/library/linked:1", image.File{Path: "run/", Mode: 0o755}, image.File{Path: "var/", Mode: 0o755}, image.File{Path: "var/run", Link: "../run"})
		linked.Config.Volumes = map[string]struct{}{"/var/run/data": {}}
		n.AddImages(linked)
		putObject(n, "PersistentVolumeClaim", "outer", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}")
		putNestedObjects(n, "1")
		n.Start()

		const last = "4" // cases run once all edits below are made
		n.Case("in read-only volumes", func(n *node.Node) {
			g, volumes := &nesting{want: map[string]string{}}, nestedInner
			for name, source := range plainVolumes {
				volumes += ", {name: " + name + ", " + source + "}"
				g.add(name, "", "plain")
				g.add(name, "conf", "plain")
			}
			start(n, pod("plain", specFields("volumes: ["+volumes+"]"), g.container("app"),
				initStep("fill", "say start; cp -r /host/* /empty; cp -r /host/* /claim", mounts("host"), mounts("empty"), mounts("claim"))))
			g.wait(n, "plain", "app", last, last)
			wantEqual(n, "what could be written", n.CLI("exec", "plain", "--", "sh", "-c", "for f in /m/*/b /m/*/z /m/*/conf/z; do touch $f 2>/dev/null && echo $f; done; true"), "")
			wantEqual(n, "the hostPath", strings.Join(strings.Fields(n.Exec("sh", "-c", "cd /var/lib/outer; echo * */*")), " "), "a b conf conf/a conf/b")
		})

		n.Case("the pod's own files are inside a volume", func(n *node.Node) {
			finish(n, pod("etc", specFields("volumes: ["+nestedInner+"]"), app("job", "grep -q localhost /etc/hosts && cat /etc/x && echo bye >/ro/end",
				containerFields(`terminationMessagePath: /ro/end, volumeMounts: [{name: folder, mountPath: /etc}, {name: scratch, mountPath: /ro, readOnly: true}]`))))
			wantLogs(n, "folder"+last, "etc")
		})

		n.Case("through an image's link", func(n *node.Node) {
			finish(n, pod("linked", specFields("volumes: ["+nestedInner+"]"), app("job", "cat /run/secrets/x /run/secrets/token/x /var/run/app/x /var/run/app/key /run/data/x",
				containerFields(`image: "linked:1", volumeMounts: [{name: file, mountPath: /run/secrets}, {name: folder, mountPath: /var/run/secrets/token},
					{name: file, mountPath: /run/app/key, subPath: x}, {name: folder, mountPath: /var/run/app}, {name: folder, mountPath: /run/data}]`))))
			wantLogs(n, strings.ReplaceAll("file.folder.folder.file.folder.", ".", last), "linked")
		})

		// One container mounts inside each volume, and another shares them and must see none of that.
		nested, whole, volumes := &nesting{want: map[string]string{}}, &nesting{want: map[string]string{}}, nestedInner
		for name, source := range editedVolumes {
			volumes += ", {name: " + name + ", " + source + "}"
			nested.add(name, "", "NOW")
			nested.add(name, "conf", "START")
			whole.mounts = append(whole.mounts, v1.VolumeMount{Name: name, MountPath: "/" + name})
			whole.want["/"+name+"/a"], whole.want["/"+name+"/conf/a"] = "NOW", "NOW"
		}
		spec := pod("edited", specFields("securityContext: {runAsUser: 7, fsGroup: 8}, volumes: ["+volumes+"]"), nested.container("nested"), whole.container("whole"))
		spec.Labels = map[string]string{"a": "1"}
		p := start(n, spec)
		edit := func(text string) {
			putNestedObjects(n, text)
			p.Spec.Labels["a"] = text
			p.Save()
		}
		check := func(start, now string) {
			n.Helper()
			whole.wait(n, "edited", "whole", "", now)
			nested.wait(n, "edited", "nested", start, now)
		}
		restart := func(count int32) {
			n.CLI("exec", "edited", "-c", "nested", "--", "sh", "-c", "(sleep 0.2; kill 1) >/dev/null 2>&1 &")
			p.WaitRestarted("nested", count)
			p.WaitMarks("nested start", int(count)+1)
		}
		check("1", "1")
		edit("2")
		check("1", "2")
		wantEqual(n, "the shared volume", strings.Join(strings.Fields(n.CLI("exec", "edited", "-c", "whole", "--", "ls", "/map", "/map/conf")), " "), "/map: a b conf /map/conf: a b")

		n.Kill(n.Agent)
		edit("3")
		n.Start()
		check("1", "3")
		wantMatch(n, n.CLI("debug", "edited", "-c", "nested", "--image", node.BusyboxImage, "--", "sh", "-c", "cat /m/map*/b"), `^3+$`)

		// What a volume had outlasts its object, also for a container that restarts.
		n.Must(os.Remove(node.ManifestDir + "/ConfigMap-outer.yaml"))
		p.WaitEvent("FailedMount", "the files stay")
		restart(1)
		check("3", "3")
		edit(last)
		check("3", last)
	})
}

func TestMountsOutlastChangesOfKeys(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		putObject(n, "Secret", "over", "stringData: {x: secret}")

		n.Case("keys come and go, and change between file and folder", func(n *node.Node) {
			file := putObject(n, "ConfigMap", "keys", "data: {a: one, file: one}")
			p := start(n, pod("keys", specFields(`volumes: [{name: s, secret: {secretName: over}}, {name: c, configMap: {name: keys, optional: true, items: [
					{key: a, path: a}, {key: b, path: b}, {key: file, path: conf}, {key: folder, path: conf/a}, {key: b, path: deep/b}]}}]`),
				app("web", watching(`echo $(cat /c/a /c/deep/x /part) $(ls /c /c/deep) $(cat /c/conf /c/conf/a /c/deep/b 2>/dev/null)`), containerFields(`volumeMounts: [
					{name: s, mountPath: /c/a, subPath: x}, {name: s, mountPath: /c/deep/x, subPath: x}, {name: c, mountPath: /part, subPath: conf}]`), mounts("c"))))
			const kept = "web secretsecretone /c: "
			p.WaitMark(kept + "a conf deep /c/deep: x one")
			putObject(n, "ConfigMap", "keys", "data: {b: two, folder: two}")
			p.WaitMark(kept + "a b conf deep /c/deep: b x twotwo")
			n.Must(os.Remove(file))
			p.WaitMark(kept + "a deep /c/deep: x")
			putObject(n, "ConfigMap", "keys", "data: {a: three, file: three}")
			p.WaitMark(kept + "a conf deep /c/deep: x three")
		})

		n.Case("edits come while containers start", func(n *node.Node) {
			edits := 0
			edit := func() {
				edits++
				putObject(n, "ConfigMap", "busy", fmt.Sprintf("data: {a: v%d}", edits))
			}
			edit()
			parts := []part{policy(v1.RestartPolicyNever), specFields(`volumes: [{name: s, secret: {secretName: over}},
				{name: c, configMap: {name: busy, items: [{key: a, path: a}, {key: a, path: conf/a}]}}]`)}
			for i := range 4 {
				parts = append(parts, app(fmt.Sprint("job", i), `grep -q secret /c/a && grep -q v /conf/a && grep -q v /a`, mounts("c"), func(c *v1.Container) {
					c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: "s", MountPath: "/c/a", SubPath: "x"},
						v1.VolumeMount{Name: "c", MountPath: "/conf", SubPath: "conf"}, v1.VolumeMount{Name: "c", MountPath: "/a", SubPath: "a"})
				}))
			}
			end := n.Apply(pod("busy", parts...)).WaitFor("its end", func(s node.State) bool {
				edit()
				return s.Status.Phase == v1.PodSucceeded || s.Status.Phase == v1.PodFailed
			})
			wantEqual(n, "the phase", end.Status.Phase, v1.PodSucceeded)
		})

		n.Case("a subPath that is no key is named, and does not stand in the way of that key", func(n *node.Node) {
			putObject(n, "ConfigMap", "typo", "data: {app.ini: x}")
			p := start(n, pod("typo", specFields(`volumes: [{name: c, configMap: {name: typo}}]`),
				app("web", watching("cat /c/app.conf 2>/dev/null"), containerFields(`volumeMounts: [{name: c, mountPath: /app.conf, subPath: app.conf}]`), mounts("c"))))
			p.WaitEvent("SubPathNotFound", `"app.conf" is no key of volume "c", so the container gets an empty folder; the volume has "app.ini"`)
			wantWhy(n, "typo", "SubPathNotFound", `the volume has "app.ini"`, `typo.yaml:\d+: spec.containers\[0\].volumeMounts\[0\].subPath`)
			putObject(n, "ConfigMap", "typo", "data: {app.conf: found}")
			p.WaitMark("web found")
		})

		n.Case("a claim's own folder is given to fsGroup once, unless the pod says Always", func(n *node.Node) {
			putObject(n, "PersistentVolumeClaim", "db", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}")
			for i, step := range []struct{ context, want string }{
				{"fsGroup: 9", "700 9"}, {"fsGroup: 9", "700 9"}, {"fsGroup: 9, fsGroupChangePolicy: Always", "2770 9"}, {"fsGroup: 10", "2770 10"},
			} {
				name := fmt.Sprint("db", i)
				finish(n, pod(name, specFields(`securityContext: {runAsUser: 9, `+step.context+`}, volumes: [{name: d, persistentVolumeClaim: {claimName: db}}]`),
					app("job", "mkdir /d/db 2>/dev/null && chmod 700 /d/db && chmod g-s /d/db; stat -c '%a %g' /d/db", mounts("d"))))
				wantLogs(n, step.want+"\n", name)
			}
		})
	})
}
