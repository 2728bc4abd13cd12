package routetable

import (
	"reflect"
	"testing"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/testutil/testfill"
)

func TestTablesAreComparedWhole(t *testing.T) {
	testfill.CheckEqual(t, func(a, b *Table) bool { return a.Equal(*b) }, reflect.TypeFor[routing.SetHeader]())
}
