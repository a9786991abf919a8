package node

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/sorting"
	"podherd/runtime"
)

// Images lists the largest images as a Node's status does, each with its digests and then its tags. It never returns nil.
func Images(all []runtime.Image) []v1.ContainerImage {
	const maxImages, maxNames = 50, 5
	list, index := []v1.ContainerImage{}, map[string]int{}
	for _, image := range all {
		repository, _, _ := strings.Cut(image.Name, "@")
		if colon := strings.LastIndex(repository, ":"); colon > strings.LastIndex(repository, "/") {
			repository = repository[:colon]
		}
		if _, listed := index[image.Digest]; !listed {
			index[image.Digest], list = len(list), append(list, v1.ContainerImage{SizeBytes: image.Size})
		}
		entry := &list[index[image.Digest]]
		entry.Names = append(entry.Names, repository+"@"+image.Digest, image.Name)
	}
	for i := range list {
		names := list[i].Names
		sorting.Sort(names, func(a, b string) int {
			return cmp.Or(strings.Count(b, "@")-strings.Count(a, "@"), cmp.Compare(a, b))
		})
		names = slices.Compact(names)
		list[i].Names = names[:min(len(names), maxNames)]
	}
	sorting.Sort(list, func(a, b v1.ContainerImage) int { return cmp.Compare(b.SizeBytes, a.SizeBytes) })
	return list[:min(len(list), maxImages)]
}
