// Package desired is the vocabulary between the sources, which say what pods
// should run, and the code that runs them. It only computes.
package desired
