// Package statefiletest checks that a saved format loses no field and still reads its released files.
package statefiletest

import (
	"fmt"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/testutil/testfill"
)

// Check wants every field of T to survive a save, and a released sample to open with as many values
// as it was made with. Such a sample is [testfill.Value] as that was then. Variants are what interfaces may hold.
func Check[T any](t *testing.T, sample statefile.File[T], values int, variants ...reflect.Type) {
	t.Helper()
	whole := testfill.Value[T](variants...)
	fresh := statefile.File[T]{Path: filepath.Join(t.TempDir(), "state"), Version: sample.Version}
	if _, err := fresh.Save(whole); err != nil {
		t.Fatal(err)
	}
	want := map[string]string{}
	flatten(reflect.ValueOf(whole), "", want)
	for file, count := range map[statefile.File[T]]int{fresh: len(want), sample: values} {
		loaded, err := file.Load()
		if err != nil || loaded == nil {
			t.Fatalf("%s does not load: %v", file.Path, err)
		}
		got := map[string]string{}
		flatten(reflect.ValueOf(loaded), "", got)
		if len(got) != count {
			t.Errorf("%s has %d values, want %d: was a field renamed or removed?", file.Path, len(got), count)
		}
		for path, value := range got {
			if value != want[path] {
				t.Errorf("%s: %s is %s, want %s", file.Path, path, value, want[path])
			}
		}
	}
}

// flatten enters the values that are not zero, by path. It leaves out the output of checks, which is never saved.
func flatten(v reflect.Value, path string, into map[string]string) {
	switch kind := v.Kind(); {
	case v.IsZero(), v.Type() == reflect.TypeFor[catalog.CheckOutput]():
	case kind == reflect.Pointer:
		flatten(v.Elem(), path, into)
	case kind == reflect.Interface:
		flatten(v.Elem(), path+"("+v.Elem().Type().Name()+")", into)
	case kind == reflect.Struct && v.Type().Field(0).IsExported():
		for field, value := range v.Fields() {
			flatten(value, path+"."+field.Name, into)
		}
	case kind == reflect.Map:
		for key, value := range v.Seq2() {
			flatten(key, path+"#key", into)
			flatten(value, path, into)
		}
	case kind == reflect.Slice:
		for _, value := range v.Seq2() {
			flatten(value, path, into)
		}
	default:
		into[path] = fmt.Sprint(v)
	}
}
