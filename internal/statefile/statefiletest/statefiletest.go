// Package statefiletest holds a saved format to its promise.
package statefiletest

import (
	"fmt"
	"hash/crc32"
	"net/netip"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/muster/muster/internal/statefile"
)

// Check wants every field of T to survive a save, and a released sample to open with as many values
// as it was made with. Such a sample is [Filled] as that was then. Variants are what interfaces may hold.
func Check[T any](t *testing.T, sample statefile.File[T], values int, variants ...reflect.Type) {
	t.Helper()
	filled := Filled[T](variants...)
	fresh := statefile.File[T]{Path: filepath.Join(t.TempDir(), "state"), Version: sample.Version}
	if err := fresh.Save(filled); err != nil {
		t.Fatal(err)
	}
	want := map[string]string{}
	flatten(reflect.ValueOf(filled), "", want)
	for file, count := range map[statefile.File[T]]int{fresh: len(want), sample: values} {
		loaded, err := file.Load()
		if err != nil || loaded == nil {
			t.Fatalf("%s does not load: %v", file.Path, err)
		}
		got := map[string]string{}
		if flatten(reflect.ValueOf(loaded), "", got); len(got) != count {
			t.Errorf("%s has %d values, want %d: was a field renamed or removed?", file.Path, len(got), count)
		}
		for path, value := range got {
			if value != want[path] {
				t.Errorf("%s: %s is %s, want %s", file.Path, path, value, want[path])
			}
		}
	}
}

// Filled returns a value in which no field is zero, and each depends only on its path.
func Filled[T any](variants ...reflect.Type) *T {
	value := new(T)
	fill(reflect.ValueOf(value).Elem(), "", variants)
	return value
}

func fill(v reflect.Value, path string, variants []reflect.Type) {
	number := uint8(1 + crc32.ChecksumIEEE([]byte(path))%100)
	ip := netip.AddrFrom4([4]byte{10, 0, 0, number})
	for _, whole := range []reflect.Value{reflect.ValueOf(time.Unix(int64(number), 0).UTC()), reflect.ValueOf(ip), reflect.ValueOf(netip.PrefixFrom(ip, 32))} {
		if v.Type() == whole.Type() {
			v.Set(whole)
			return
		}
	}
	made := func(t reflect.Type, path string) reflect.Value {
		value := reflect.New(t).Elem()
		fill(value, path, variants)
		return value
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			fill(value, path+"."+field.Name, variants)
		}
	case kind == reflect.Pointer:
		v.Set(made(v.Type().Elem(), path).Addr())
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(made(v.Type().Key(), path+"#key"), made(v.Type().Elem(), path))
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Interface:
		for _, variant := range variants {
			v.Set(reflect.Append(v, made(variant, path+"("+variant.Name()+")")))
		}
	case kind == reflect.Slice:
		v.Set(reflect.Append(v, made(v.Type().Elem(), path)))
	case kind == reflect.Array:
		fill(v.Index(0), path, variants)
	case kind == reflect.String:
		v.SetString(fmt.Sprint("text", number))
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(number))
	default:
		v.SetUint(uint64(number))
	}
}

// flatten enters the values that are not zero, by path.
func flatten(v reflect.Value, path string, into map[string]string) {
	switch kind := v.Kind(); {
	case v.IsZero():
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
