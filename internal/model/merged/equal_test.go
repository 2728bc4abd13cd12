package merged

import (
	"reflect"
	"testing"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/testutil/testfill"
)

func TestServicesAreComparedWhole(t *testing.T) {
	testfill.CheckEqual(t, (*Service).Equal, reflect.TypeFor[routing.SetHeader]())
}
