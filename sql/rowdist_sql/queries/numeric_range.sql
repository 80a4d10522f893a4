-- An aggregate struct for one numeric column: its non-missing count, its range, the range of its
-- finite values, and whether all values are integers.
{
    'present_count': count({number}),
    'minimum': min({number}),
    'maximum': max({number}),
    'finite_minimum': min(if(isfinite({number}), {number}, NULL)),
    'finite_maximum': max(if(isfinite({number}), {number}, NULL)),
    'is_integer': bool_and({number} = trunc({number}))
}
