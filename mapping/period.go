package mapping

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// period is a span of milliseconds since 1970 that includes both ends.
type period struct{ first, last int64 }

var (
	allTime = []period{{math.MinInt64, math.MaxInt64}}
	// beyondFourDigitYears holds the years that do not fit four digits.
	beyondFourDigitYears = []period{
		{math.MinInt64, time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli() - 1},
		{time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli(), math.MaxInt64},
	}
)

// periodsOf returns periods that hold every time which the layout spells as text, or with lower as text in lower case.
func periodsOf(layout, text string, lower bool) []period {
	parse := func(text string) (time.Time, error) {
		t, err := time.Parse(layout, text)
		if err != nil && lower {
			return time.Parse(layout, strings.ToUpper(text))
		}
		return t, err
	}
	probe := sampleTimes[0].Format(layout)
	if lower {
		probe = strings.ToLower(probe)
	}
	parsed, err := parse(probe)
	// Parts of varying width can run together: "200612" spells 11 January and 1 November alike.
	if err != nil || len(probe) != len(sampleTimes[1].Format(layout)) {
		return allTime
	}
	kept, want := 0, timeParts(sampleTimes[0])
	for got := timeParts(parsed); kept < len(want) && got[kept] == want[kept]; {
		kept++
	}
	if kept == 0 {
		return allTime
	}
	if len(text) > len(probe) {
		return beyondFourDigitYears
	}
	t, err := parse(text)
	if err != nil {
		return nil
	}
	start, found := [...]int{0, 1, 1, 0, 0, 0}, timeParts(t)
	copy(start[:kept], found[:])
	end := start
	end[kept-1]++
	return []period{{millisOf(start), millisOf(end) - 1}}
}

func timeParts(t time.Time) [6]int {
	return [...]int{t.Year(), int(t.Month()), t.Day(), t.Hour(), t.Minute(), t.Second()}
}

func millisOf(p [6]int) int64 {
	return time.Date(p[0], time.Month(p[1]), p[2], p[3], p[4], p[5], 0, time.UTC).UnixMilli()
}

// periodConditions returns conditions for the dates, ObjectIds and timestamps in the periods.
func periodConditions(periods []period) (conditions []bson.D) {
	between := func(low, high any) {
		conditions = append(conditions, bson.D{{Key: "$gte", Value: low}, {Key: "$lte", Value: high}})
	}
	slices.SortFunc(periods, func(a, b period) int {
		return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(a.last, b.last))
	})
	for _, p := range slices.Compact(periods) {
		between(bson.DateTime(p.first), bson.DateTime(p.last))
		if first, last := max(p.first/1000, 0), min(p.last/1000, math.MaxUint32); first <= last {
			between(objectIDAt(uint32(first), 0), objectIDAt(uint32(last), 0xff))
			between(bson.Timestamp{T: uint32(first)}, bson.Timestamp{T: uint32(last), I: math.MaxUint32})
		}
	}
	return conditions
}

func objectIDAt(seconds uint32, fill byte) bson.ObjectID {
	return bson.ObjectID(append(binary.BigEndian.AppendUint32(nil, seconds), bytes.Repeat([]byte{fill}, 8)...))
}
