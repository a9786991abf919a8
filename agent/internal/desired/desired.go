// Package desired is the vocabulary between the sources, which say what pods
// should run, and the code that runs them. It only computes.
package desired

// Origin names a source of pods. It is saved with each pod, so it must never change.
type Origin string

// Files is the origin of the pods that come from the manifest folder.
const Files Origin = "files"
