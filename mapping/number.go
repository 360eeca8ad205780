package mapping

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func isNumber(kind bson.Type) bool {
	return kind == bson.TypeInt32 || kind == bson.TypeInt64 || kind == bson.TypeDouble || kind == bson.TypeDecimal128
}

// appendFloat writes the shortest digits that give f back, always with a fraction or an exponent.
func appendFloat(dst []byte, f float64, size int) []byte {
	switch abs := math.Abs(f); {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return append(dst, "null"...)
	case abs != 0 && (abs < 1e-6 || abs >= 1e21):
		return strconv.AppendFloat(dst, f, 'e', -1, size)
	case f == math.Trunc(f):
		return append(strconv.AppendFloat(dst, f, 'f', -1, size), ".0"...)
	default:
		return strconv.AppendFloat(dst, f, 'f', -1, size)
	}
}

// decimalDigits appends the coefficient of a finite Decimal128, whose magnitude is coefficient × 10^exponent.
func decimalDigits(dst, value []byte) (digits []byte, exponent int) {
	const bias, tenTo34High, tenTo34Low, tenTo19 = 6176, 0x1ed09bead87c0, 0x378d8e6400000000, 1e19
	low, high := binary.LittleEndian.Uint64(value), binary.LittleEndian.Uint64(value[8:])
	// The format reads a coefficient of more than 34 digits as zero.
	if high>>61&3 == 3 {
		return append(dst, '0'), int(high>>47&0x3fff) - bias
	}
	exponent, high = int(high>>49&0x3fff)-bias, high&(1<<49-1)
	if high > tenTo34High || high == tenTo34High && low >= tenTo34Low {
		return append(dst, '0'), exponent
	}
	if high == 0 {
		return strconv.AppendUint(dst, low, 10), exponent
	}
	upper, lower := bits.Div64(high, low, tenTo19)
	dst = strconv.AppendUint(dst, upper, 10)
	for unit := uint64(tenTo19 / 10); unit > lower && unit > 1; unit /= 10 {
		dst = append(dst, '0')
	}
	return strconv.AppendUint(dst, lower, 10), exponent
}

func decimalIsNegative(value []byte) bool { return value[15]&0x80 != 0 }
func decimalIsFinite(value []byte) bool   { return value[15]&0x78 != 0x78 }
func decimalIsNaN(value []byte) bool      { return value[15]&0x7c == 0x7c }

// appendDecimal writes every digit, trailing zeros too, always with a fraction or an exponent.
func appendDecimal(dst, value []byte) []byte {
	if !decimalIsFinite(value) {
		return append(dst, "null"...)
	}
	if decimalIsNegative(value) {
		dst = append(dst, '-')
	}
	var buffer [40]byte
	digits, exponent := decimalDigits(buffer[:0], value)
	switch {
	case exponent == 0:
		return append(append(dst, digits...), ".0"...)
	case exponent < 0 && len(digits)+exponent > -6:
		return appendFixed(dst, digits, exponent)
	default:
		return appendScientific(dst, digits, exponent, 'E')
	}
}

func appendFixed(dst, digits []byte, exponent int) []byte {
	switch point := len(digits) + exponent; {
	case exponent >= 0:
		return append(append(dst, digits...), strings.Repeat("0", exponent)...)
	case point > 0:
		return append(append(append(dst, digits[:point]...), '.'), digits[point:]...)
	default:
		return append(append(append(dst, "0."...), strings.Repeat("0", -point)...), digits...)
	}
}

func appendScientific(dst, digits []byte, exponent int, mark byte) []byte {
	dst = append(dst, digits[0])
	if len(digits) > 1 {
		dst = append(append(dst, '.'), digits[1:]...)
	}
	dst = append(dst, mark)
	if exponent += len(digits) - 1; exponent >= 0 {
		dst = append(dst, '+')
	}
	return strconv.AppendInt(dst, int64(exponent), 10)
}

// number is a numeric value in the first of three forms that holds it exactly, so equal numbers have the same form.
type number struct {
	form    bson.Type // TypeInt64, TypeDouble or TypeDecimal128: which of the fields below counts
	integer int64
	float   float64
	decimal string // as a template spells it
}

func numberOf(kind bson.Type, value []byte) number {
	switch kind {
	case bson.TypeInt32:
		return number{form: bson.TypeInt64, integer: int64(int32(binary.LittleEndian.Uint32(value)))}
	case bson.TypeInt64:
		return number{form: bson.TypeInt64, integer: int64At(value)}
	case bson.TypeDouble:
		return floatNumber(math.Float64frombits(binary.LittleEndian.Uint64(value)))
	default:
		return decimalNumber(value)
	}
}

func floatNumber(f float64) number {
	switch {
	case f == math.Trunc(f) && f >= -(1<<63) && f < 1<<63:
		return number{form: bson.TypeInt64, integer: int64(f)}
	case math.IsNaN(f):
		f = math.NaN() // of the many NaNs, one
	}
	return number{form: bson.TypeDouble, float: f}
}

func decimalNumber(value []byte) number {
	negative := decimalIsNegative(value)
	switch {
	case decimalIsNaN(value):
		return floatNumber(math.NaN())
	case !decimalIsFinite(value) && negative:
		return floatNumber(math.Inf(-1))
	case !decimalIsFinite(value):
		return floatNumber(math.Inf(1))
	}
	digits, exponent := decimalDigits(nil, value)
	text := string(appendShortest(nil, negative, digits, exponent))
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return number{form: bson.TypeInt64, integer: n}
	}
	if exact, ok := new(big.Rat).SetString(text); ok {
		if f, isExact := exact.Float64(); isExact {
			return floatNumber(f)
		}
	}
	return number{form: bson.TypeDecimal128, decimal: text}
}

// appendShortest writes a magnitude of digits × 10^exponent without needless zeros.
func appendShortest(dst []byte, negative bool, digits []byte, exponent int) []byte {
	significant := bytes.TrimRight(digits, "0")
	if len(significant) == 0 {
		return append(dst, '0')
	}
	if negative {
		dst = append(dst, '-')
	}
	point := len(digits) + exponent
	if point > -6 && point <= 21 {
		return appendFixed(dst, significant, point-len(significant))
	}
	return appendScientific(dst, significant, point-len(significant), 'e')
}

// append writes the number as a template spells it.
func (n number) append(dst []byte) []byte {
	switch {
	case n.form == bson.TypeInt64:
		return strconv.AppendInt(dst, n.integer, 10)
	case n.form == bson.TypeDecimal128:
		return append(dst, n.decimal...)
	case !n.finite():
		return append(dst, "null"...)
	case n.float == math.Trunc(n.float) && math.Abs(n.float) < 1e21:
		return strconv.AppendFloat(dst, n.float, 'f', 0, 64)
	}
	mantissa, power, _ := strings.Cut(strconv.FormatFloat(math.Abs(n.float), 'e', -1, 64), "e")
	digits := []byte(strings.Replace(mantissa, ".", "", 1))
	exponent, _ := strconv.Atoi(power)
	return appendShortest(dst, n.float < 0, digits, exponent-len(digits)+1)
}

func (n number) finite() bool { return !math.IsNaN(n.float) && !math.IsInf(n.float, 0) }
