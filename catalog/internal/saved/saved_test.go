package saved

import (
	"reflect"
	"testing"

	"github.com/muster/muster/internal/files/statefile/statefiletest"
)

// The sample is a released format: never make it again.
func TestVersion1OpensWhole(t *testing.T) {
	var variants []reflect.Type
	for _, step := range steps {
		variants = append(variants, reflect.TypeOf(step))
	}
	statefiletest.Check(t, In("testdata"), 522, variants...)
}
