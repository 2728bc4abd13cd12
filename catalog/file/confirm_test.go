package file

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

type updateList []catalog.Update

func (l *updateList) Update(update catalog.Update) { *l = append(*l, update) }

func (*updateList) Fail(error) {}

func TestConfirmationRepeatsTheProblemsAndNeverEndsAFailure(t *testing.T) {
	var got updateList
	sink, problems, start := &confirmer{Sink: &got}, []catalog.Problem{{Subject: "file x"}}, time.Now()
	late := start.Add(time.Hour)
	sink.confirmIfDue(late)
	sink.Update(catalog.Update{Complete: true, Problems: problems})
	sink.confirmIfDue(start.Add(remote.ConfirmInterval - time.Second))
	sink.confirmIfDue(late)
	sink.Fail(errors.New("broken"))
	sink.confirmIfDue(late)
	if len(got) != 2 || got[1].Complete || !slices.Equal(got[1].Problems, problems) {
		t.Errorf("got %+v, want the update and one confirmation", got)
	}
}
