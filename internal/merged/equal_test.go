package merged

import (
	"reflect"
	"testing"

	"github.com/muster/muster/internal/filled"
	"github.com/muster/muster/internal/routing"
)

func TestServicesAreComparedWhole(t *testing.T) {
	filled.CheckEqual(t, (*Service).Equal, reflect.TypeFor[routing.SetHeader]())
}
