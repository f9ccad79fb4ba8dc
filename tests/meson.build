subdir('unit')
subdir('race')
subdir('support')
