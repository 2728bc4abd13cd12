package routing

import (
	"cmp"

	"github.com/muster/muster/internal/lists"
)

// InNamespace returns steps that tags define, as a route from outside their namespace must take them: with each middleware and
// backend that they name bound to that namespace.
func InNamespace(steps []Step, namespace string) []Step {
	if namespace == "" {
		return steps
	}
	bind := func(name *Name) {
		if name.Dialect != "" {
			name.Namespace = cmp.Or(name.Namespace, namespace)
		}
	}
	return lists.Map(steps, func(step Step) Step {
		switch s := step.(type) {
		case Use:
			bind(&s.Middleware)
			return s
		case ForwardAuth:
			bind(&s.To.Backend)
			return s
		case ErrorPage:
			bind(&s.To.Backend)
			return s
		case Mirror:
			bind(&s.To.Backend)
			return s
		}
		return step
	})
}
