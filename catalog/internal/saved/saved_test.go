package saved

import (
	"bytes"
	"os"
	"reflect"
	"testing"

	"github.com/muster/muster/catalog"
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

func TestTheOutputOfACheckIsNotSaved(t *testing.T) {
	instance := catalog.Instance{Conditions: []catalog.Condition{{Reason: "it is critical", Output: "swordfish"}}}
	file := In(t.TempDir())
	if _, err := file.Save(&State{Sources: []Source{{Services: []*catalog.Service{{Instances: []catalog.Instance{instance}}}}}}); err != nil {
		t.Fatal(err)
	}
	if text, err := os.ReadFile(file.Path); err != nil || !bytes.Contains(text, []byte("it is critical")) || bytes.Contains(text, []byte("swordfish")) {
		t.Errorf("the file has %q, %v", text, err)
	}
}
