package docker

// The filters register their keys and steps, as they do in any program that serves routes.
import _ "github.com/muster/muster/internal/filters"
