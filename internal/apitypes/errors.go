package apitypes

import (
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Target is a pod or a workload as a command names it. Kind is in lower case, or empty for any.
type Target struct{ Kind, Namespace, Name string }

// NotFound returns an error that the API answers with 404.
func NotFound(message string) error {
	return Failure(http.StatusNotFound, metav1.StatusReasonNotFound, message)
}

// Conflict returns an error that the API answers with 409.
func Conflict(message string) error {
	return Failure(http.StatusConflict, metav1.StatusReasonConflict, message)
}

// Failure returns an error that the API answers with that Status.
func Failure(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}
