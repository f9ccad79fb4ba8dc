subdir('unit')
subdir('race')
