// Package testfill makes values with every field set, for tests that must not overlook a new one.
package testfill

import (
	"fmt"
	"hash/crc32"
	"net/netip"
	"reflect"
	"testing"
	"time"
)

// Value returns one in which no exported field is zero, and each depends only on its path. A list of
// interfaces gets each of the variants.
func Value[T any](variants ...reflect.Type) *T {
	value, _ := lacking[T]("", variants)
	return value
}

// CheckEqual wants a comparison to notice a difference in any one field.
func CheckEqual[T any](t *testing.T, equal func(a, b *T) bool, variants ...reflect.Type) {
	t.Helper()
	whole, paths := lacking[T]("", variants)
	if !equal(whole, Value[T](variants...)) {
		t.Error("equal values differ")
	}
	for _, path := range paths {
		if other, _ := lacking[T](path, variants); equal(whole, other) || equal(other, whole) {
			t.Errorf("%s is not compared", path)
		}
	}
}

type filler struct {
	variants []reflect.Type
	// omitted is the path of a field that stays zero.
	omitted string
	paths   []string
}

func lacking[T any](path string, variants []reflect.Type) (value *T, paths []string) {
	f, value := &filler{variants: variants, omitted: path}, new(T)
	f.fill(reflect.ValueOf(value).Elem(), "")
	return value, f.paths
}

func (f *filler) made(t reflect.Type, path string) reflect.Value {
	value := reflect.New(t).Elem()
	f.fill(value, path)
	return value
}

func (f *filler) fill(v reflect.Value, path string) {
	number := uint8(1 + crc32.ChecksumIEEE([]byte(path))%100)
	ip := netip.AddrFrom4([4]byte{10, 0, 0, number})
	for _, whole := range []reflect.Value{
		reflect.ValueOf(time.Unix(int64(number), 0).UTC()), reflect.ValueOf(ip), reflect.ValueOf(netip.PrefixFrom(ip, 32)), reflect.ValueOf(netip.AddrPortFrom(ip, 1)),
	} {
		if v.Type() == whole.Type() {
			v.Set(whole)
			return
		}
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if inner := path + "." + field.Name; field.IsExported() && inner != f.omitted {
				f.paths = append(f.paths, inner)
				f.fill(value, inner)
			}
		}
	case kind == reflect.Pointer:
		v.Set(f.made(v.Type().Elem(), path).Addr())
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(f.made(v.Type().Key(), path+"#key"), f.made(v.Type().Elem(), path))
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Interface:
		for _, variant := range f.variants {
			v.Set(reflect.Append(v, f.made(variant, path+"("+variant.Name()+")")))
		}
	case kind == reflect.Slice:
		v.Set(reflect.Append(v, f.made(v.Type().Elem(), path)))
	case kind == reflect.Array:
		f.fill(v.Index(0), path)
	case kind == reflect.String:
		v.SetString(fmt.Sprint("text", number))
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(number))
	case v.CanFloat():
		v.SetFloat(float64(number))
	default:
		v.SetUint(uint64(number))
	}
}
